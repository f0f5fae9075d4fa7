"""A BERT of one narrow layer, in the operators that PyTorch's exporter writes for the real one."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support import port, save_model

WIDTH, HEADS, VOCABULARY, POSITIONS = 16, 2, 100, 512
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Builder:
    def __init__(self):
        self.nodes, self.constants = [], []
        self.names = (f"value{index}" for index in itertools.count())
        self.generator = np.random.default_rng(0)

    def __call__(self, operator, *operands, **attributes):
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, [next(self.names)], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, next(self.names)))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.generator.standard_normal(shape) * 0.3

    def size(self, x, axis):
        return self("Unsqueeze", self("Gather", self("Shape", x), axis), [0])

    def reshape_rows(self, x, *sizes):
        shape = self("Concat", self.size(x, 0), self.size(x, 1), sizes, axis=0)
        return self("Reshape", x, shape)

    def linear(self, x, inputs, outputs):
        return self("Add", self.weights(outputs), self("MatMul", x, self.weights(inputs, outputs)))

    def layer_norm(self, x):
        centred = self("Sub", x, self("ReduceMean", x, axes=[-1]))
        variance = self("ReduceMean", self("Pow", centred, 2.0), axes=[-1])
        normal = self("Div", centred, self("Sqrt", self("Add", variance, 1e-12)))
        return self("Add", self("Mul", normal, self.weights(WIDTH) + 1), self.weights(WIDTH))

    def gelu(self, x):
        return self(
            "Mul", self("Mul", x, self("Add", self("Erf", self("Div", x, 2**0.5)), 1.0)), 0.5
        )

    def embed(self, ids, types):
        positions = self("Slice", np.arange(POSITIONS)[None], [0], self.size(ids, 1), [1], [1])
        x = self("Gather", self.weights(VOCABULARY, WIDTH), ids)
        x = self("Add", x, self("Gather", self.weights(2, WIDTH), types))
        x = self("Add", x, self("Gather", self.weights(POSITIONS, WIDTH), positions))
        return self.layer_norm(x)

    def attend(self, x, mask):
        def heads(permutation):
            split = self.reshape_rows(self.linear(x, WIDTH, WIDTH), HEADS, WIDTH // HEADS)
            return self("Transpose", split, perm=permutation)

        kept = self("Cast", self("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT)
        penalty = self("Mul", self("Sub", 1.0, kept), np.finfo(np.float32).min)
        scores = self("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
        scores = self("Add", self("Div", scores, (WIDTH // HEADS) ** 0.5), penalty)
        context = self("MatMul", self("Softmax", scores, axis=-1), heads([0, 2, 1, 3]))
        joined = self.reshape_rows(self("Transpose", context, perm=[0, 2, 1, 3]), WIDTH)
        return self.linear(joined, WIDTH, WIDTH)


def save_bert(path):
    ids, mask, types = INPUTS
    op = Builder()
    x = op.embed(ids, types)
    x = op.layer_norm(op("Add", op.attend(x, mask), x))
    hidden = op.gelu(op.linear(x, WIDTH, 4 * WIDTH))
    op.layer_norm(op("Add", op.linear(hidden, 4 * WIDTH, WIDTH), x))
    op.nodes[-1].output[0] = "last_hidden_state"

    inputs = [port(name, ["batch", "length"], np.int64) for name in INPUTS]
    outputs = [port("last_hidden_state", ["batch", "length", WIDTH])]
    return save_model(path, op.nodes, inputs, outputs, op.constants)
