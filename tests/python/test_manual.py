"""Runs the examples of README.md and docs/ as a reader would. Those in PyTorch are in pytorch/."""

import doctest
import os
import re
import subprocess

import pytest

import braze
from manual import CONTEXT, FENCE, PAGES, examples, furnish, run_python_example
from support import ROOT, sample

BUILD = ROOT / "build/release"
# What a user of an installed Braze types. Other commands work on the project itself.
USERS_COMMAND = re.compile(r"(\w+=\S+ )*(braze|cc|export|cmake -[BS] (?!build/|plugins/)|\S+/app)")
FRAGMENTS = examples("cpp")
CONTEXTS = {"height": "OpenClContext", "MappedTensor": "HopperContext"}


def each_of(found):
    return pytest.mark.parametrize("example", found, ids=str)


def shell(script, **environment):
    result = subprocess.run(
        ["sh", "-ec", script], capture_output=True, text=True, env=os.environ | environment
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout


@pytest.fixture
def reader(example, tmp_path, monkeypatch, request):
    if "opencl" in example.text or ".cl " in example.text:
        request.getfixturevalue("opencl")
    if "onnxruntime_provider" in example.text:
        request.getfixturevalue("provider_path")
    furnish(tmp_path, example)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """With Braze installed in .local."""
    if not (BUILD / "libbraze.a").exists():
        pytest.skip("needs the libraries that `make` builds")
    folder = tmp_path_factory.mktemp("home")
    shell(f"cmake --install '{BUILD}' --prefix '{folder}/.local'")
    return folder


@pytest.fixture(scope="module")
def fragments(home):
    """One program, which runs the fragment of C++ that its argument names."""
    includes, classes, calls = [f'#include "{CONTEXT}"'], [], []
    for index, each in enumerate(FRAGMENTS):
        includes += re.findall(r"^#include.*", each.text, re.MULTILINE)
        body = re.sub(r"^#include.*", "", each.text, flags=re.MULTILINE)
        base = next((name for word, name in CONTEXTS.items() if word in body), "Context")
        place = f'#line {each.line} "{each.page}"'
        classes.append(f"struct Fragment{index} : {base} {{ void run() {{\n{place}\n{body}}} }};")
        calls.append(f'if (name == "{each}") return Fragment{index}().run(), 0;')
    main = [
        "int main(int, char** words) { const std::string name = words[1];",
        *calls,
        "return 1;}",
    ]
    (home / "fragments.cpp").write_text("\n".join(includes + classes + main))
    shell(
        f"cd '{home}' && c++ -std=c++20 fragments.cpp $(pkg-config --cflags --libs braze)",
        PKG_CONFIG_PATH=str(home / ".local/lib/pkgconfig"),
    )
    return home / "a.out"


@each_of([each for each in examples("python", "pycon") if not each.needs_pytorch])
def test_python(example, reader):
    names = run_python_example(example)
    if "rmsnorm" in names:
        assert names["rmsnorm"](sample(3, 8), sample(8)).shape == (3, 8)


@each_of([each for each in FRAGMENTS if "MappedTensor" not in each.text])
def test_cpp(example, reader, fragments, request):
    if "height" in example.text:
        request.getfixturevalue("opencl")
    shell(f"'{fragments}' {example}")


def commands_of(example):
    lines = example.text.replace("\\\n", "").splitlines()
    if example.language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    return [line for line in lines if line and not line.startswith("#")]


def is_for_users(example):
    return all(map(USERS_COMMAND.match, commands_of(example)))


@each_of([each for each in examples("sh", "console") if is_for_users(each)])
def test_commands(example, reader, home, request):
    if ".cu " in example.text:
        request.getfixturevalue("cuda")
    if "compile" in example.text and "--target sm_" in example.text:
        (backend,) = (each for each in braze.backends() if each.name == "cuda")
        if not any(each.found for each in backend.libraries if each.name == "NVRTC"):
            pytest.skip("needs NVRTC")

    # The shell would not stop at a failure on the left of &&.
    output = shell("\n".join(commands_of(example)).replace(" && ", "\n"), HOME=str(home))
    if example.language == "console":
        shown = re.sub(r"^\$ (.*\\\n)*.*\n", "", example.text, flags=re.MULTILINE)
        assert doctest.OutputChecker().check_output(shown, output, doctest.ELLIPSIS), output


@pytest.mark.may_skip
@each_of([each for each in examples("sh", "console") if not is_for_users(each)])
def test_commands_on_the_project_name_files_that_exist(example):
    named = re.findall(
        r"(?<![\w/])(?:benchmarks|cmake|plugins|scripts|tests)/[\w/.-]+", example.text
    )
    assert [name for name in named if not (ROOT / name).exists()] == []
    pytest.skip("this example of the manual builds, tests or measures Braze itself")


@each_of([each for each in examples("") if each.text.startswith("braze graph")])
def test_graph_text(example):
    assert braze.load(example.text.encode(), "cpu").kernel_count > 0


@each_of([each for each in examples("") if each.text.startswith("kernel_ir")])
def test_kernel_text(example, tmp_path):
    (tmp_path / "a.kernel").write_text(example.text)
    assert "__global__" in shell(f"braze lower '{tmp_path}/a.kernel' --target sm_90")


@each_of([each for each in examples(whole_files=True) if "/" in each.file])
def test_what_is_quoted_is_in_the_source(example):
    source = (ROOT / example.file).read_text()
    for part in example.text.partition("\n")[2].split("\n...\n"):
        assert part.strip() in source


def test_no_example_in_c_escapes():
    assert [str(each) for each in examples("c")] == [], "name its file, and build it in a command"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
