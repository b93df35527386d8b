# yaml-language-server: $schema=../../schemas/suite.schema.json
description: A softmax, a layer norm and a matmul over sizes, layouts and values, right and with the usual bugs.

defaults:
  inputs: {x: {random: normal, shape: [rows, columns], dtype: float32}}
  sweep: {sizes: {rows: [1, 8], columns: [1, 600]}}

cases:
  - name: softmax
    model: kernels.py:softmax
    reference: &softmax {model: "plain.py:softmax"}

  - name: layer-norm
    model: kernels.py:layer_norm
    reference: &layer_norm {model: "plain.py:layer_norm"}

  - name: matmul
    matrix: {dtype: [float32, float16]}
    model: kernels.py:matmul
    reference: &matmul {model: "plain.py:matmul"}
    inputs:
      a: {random: normal, shape: [m, k], dtype: "${dtype}"}
      b: {random: normal, shape: [k, n], dtype: "${dtype}"}
    sweep: &products {sizes: {m: [1, 6], k: [1, 2048], n: [1, 6]}}

  - name: softmax-without-the-maximum
    model: kernels.py:softmax_without_the_maximum
    reference: *softmax
    xfail: {reason: exp overflows unless the row's maximum is taken off, when: nan}

  - name: softmax-that-ignores-strides
    model: kernels.py:softmax_that_ignores_strides
    reference: *softmax
    xfail: it reads memory as if the rows lay one after another

  - name: softmax-that-skips-the-tail
    model: kernels.py:softmax_that_skips_the_tail
    reference: *softmax
    xfail: {reason: it never writes what follows the last whole tile, when: nan}

  - name: layer-norm-in-one-pass
    model: kernels.py:layer_norm_in_one_pass
    reference: *layer_norm
    xfail: the mean of the squares less the squared mean cancels

  - name: layer-norm-with-epsilon-outside
    model: kernels.py:layer_norm_with_epsilon_outside
    reference: *layer_norm
    xfail: epsilon belongs under the root

  - name: layer-norm-that-changes-its-input
    model: kernels.py:layer_norm_that_changes_its_input
    reference: *layer_norm
    xfail: {reason: it centres its input in place, checks: memory on x}

  - name: matmul-that-drops-the-tail
    model: kernels.py:matmul_that_drops_the_tail
    reference: *matmul
    inputs: &in_float32
      a: {random: normal, shape: [m, k], dtype: float32}
      b: {random: normal, shape: [k, n], dtype: float32}
    sweep: *products
    xfail: it adds up only whole tiles

  - name: matmul-that-reads-too-far
    model: kernels.py:matmul_that_reads_too_far
    reference: *matmul
    inputs: *in_float32
    sweep: *products
    xfail: {reason: it counts on zero times anything being zero, when: nan}

  - name: matmul-with-a-narrow-sum
    model: kernels.py:matmul_with_a_narrow_sum
    reference: *matmul
    inputs:
      a: {random: normal, shape: [m, k], dtype: float16}
      b: {random: normal, shape: [k, n], dtype: float16}
    sweep: *products
    xfail: it adds up in float16, not in float32
