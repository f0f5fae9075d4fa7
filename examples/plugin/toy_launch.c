/* Runs one block after another. Each thread of a block is a fiber that yields at a barrier. */
#include <stdbool.h>
#include <stdlib.h>
#include <ucontext.h>

#include "toy.h"

enum { stack_bytes = 64 << 10 };

struct fiber {
  ucontext_t context;
  struct toy_thread self;
  bool done;
  char stack[stack_bytes];
};

struct block {
  _Alignas(16) unsigned char shared[TOY_SHARED_BYTES];
  toy_kernel* kernel;
  const void* const* arguments;
  ucontext_t scheduler;
  struct fiber* running;
  long count;
  struct fiber fibers[];
};

static _Thread_local struct block* current;

static void barrier(void) {
  swapcontext(&current->running->context, &current->scheduler);
}

static void run_fiber(void) {
  current->kernel(&current->running->self, current->arguments);
  current->running->done = true;
}

static void resume(struct fiber* fiber) {
  current->running = fiber;
  swapcontext(&current->scheduler, &fiber->context);
}

static void start(struct fiber* fiber) {
  getcontext(&fiber->context);
  fiber->context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = sizeof fiber->stack};
  fiber->context.uc_link = &current->scheduler;
  fiber->done = false;
  makecontext(&fiber->context, run_fiber, 0);
  resume(fiber);
}

static void run_block(struct block* block) {
  /* All threads reach the same barriers, so if the first meets none, the rest need no fibers. */
  start(&block->fibers[0]);
  for (long index = 1; index < block->count; ++index) {
    if (block->fibers[0].done) {
      block->kernel(&block->fibers[index].self, block->arguments);
    } else {
      start(&block->fibers[index]);
    }
  }
  while (!block->fibers[0].done) {
    for (long index = 0; index < block->count; ++index) {
      resume(&block->fibers[index]);
    }
  }
}

static void place(long position[3], long extents[3], long index, const int64_t given[3]) {
  for (int axis = 0; axis < 3; ++axis) {
    extents[axis] = given[axis];
    position[axis] = index % given[axis];
    index /= given[axis];
  }
}

braze_status toy_launch(void*, void* kernel, const braze_launch_info* launch) {
  const long threads = launch->block[0] * launch->block[1] * launch->block[2];
  if (threads > TOY_BLOCK_THREADS || launch->shared_bytes > TOY_SHARED_BYTES) {
    return toy_fail(BRAZE_INVALID_ARGUMENT, "the block is too large");
  }
  struct block* block = malloc(sizeof *block + threads * sizeof(struct fiber));
  if (block == NULL) {
    return toy_fail(BRAZE_OUT_OF_MEMORY, "no room for the threads' stacks");
  }
  block->kernel = (toy_kernel*)kernel;
  block->arguments = launch->values;
  block->count = threads;
  current = block;

  for (long index = 0; index < launch->grid[0] * launch->grid[1] * launch->grid[2]; ++index) {
    for (long thread = 0; thread < threads; ++thread) {
      struct toy_thread* self = &block->fibers[thread].self;
      *self = (struct toy_thread){.shared = block->shared, .barrier = barrier};
      place(self->thread, self->threads, thread, launch->block);
      place(self->block, self->blocks, index, launch->grid);
    }
    run_block(block);
  }
  free(block);
  return BRAZE_OK;
}
