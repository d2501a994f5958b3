"""The ONNX equivalents of TensorFlow's ops on shapes, slices and indices.

A handler takes the graph, the op and the values of its inputs. It raises `NotImplementedError` for an unsupported case.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import tensorflow as tf
from onnx import helper

from zoo.runtimes.onnx.graph_builder import GraphBuilder, Symbol, Value

MAX_INDEX = 2**62


def get_constant(value: Value) -> Any:
    """`value` as a Python number or list."""
    if isinstance(value, Symbol):
        raise NotImplementedError
    return value.tolist()


def get_rank(tensor: tf.Tensor) -> int:
    if tensor.shape.rank is None:
        raise NotImplementedError
    return int(tensor.shape.rank)


def make_scalar(value: float, tensor: tf.Tensor) -> np.ndarray:
    """`value` in the dtype of `tensor`."""
    return np.array(value, tensor.dtype.as_numpy_dtype)


def convert_cast(graph: GraphBuilder, op: tf.Operation, x: Value) -> Value:
    source, target = (tf.int64 if x.dtype == tf.int32 else x.dtype for x in (op.inputs[0], op.outputs[0]))
    return x if source == target else graph.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target.as_numpy_dtype)))


def convert_shape(graph: GraphBuilder, op: tf.Operation, x: Value) -> Value:
    if not isinstance(x, Symbol):
        return np.array(x.shape, np.int64)
    if op.inputs[0].shape.rank is None:
        return graph.Shape(x)
    sizes = []
    for axis, static_size in enumerate(op.inputs[0].shape):
        size = graph.Gather(graph.Shape(x), axis)
        size.dimension = (x, axis)
        sizes.append(size if static_size is None else np.array(static_size))
    if op.inputs[0].shape.is_fully_defined():
        return np.array(sizes, np.int64)
    shape = graph.Shape(x)
    shape.elements = sizes
    return shape


def convert_reshape(graph: GraphBuilder, op: tf.Operation, x: Value, shape: Value) -> Value:
    """A size of 0 copies the input's, which often makes the shape a constant."""
    if isinstance(shape, Symbol) and shape.elements:
        sizes = [
            0 if getattr(size, "dimension", None) == (x, axis) else size for axis, size in enumerate(shape.elements)
        ]
        if not any(isinstance(size, Symbol) for size in sizes):
            return graph.Reshape(x, np.array(sizes, np.int64))
    return graph.Reshape(x, shape, allowzero=1)


def convert_transpose(graph: GraphBuilder, op: tf.Operation, x: Value, permutation: Value) -> Value:
    permutation = get_constant(permutation)
    return graph.Transpose(x, perm=permutation) if isinstance(x, Symbol) else x.transpose(permutation)


def convert_pack(graph: GraphBuilder, op: tf.Operation, *inputs: Value) -> Value:
    if op.inputs[0].shape.rank == 0:
        return graph.make_vector(inputs)
    axis = op.get_attr("axis")
    return graph.Concat(*(graph.Unsqueeze(x, [axis]) for x in inputs), axis=axis)


def convert_unpack(graph: GraphBuilder, op: tf.Operation, x: Value) -> list[Value]:
    if op.inputs[0].shape.rank == 1:
        return [graph.get_element(x, index) for index in range(len(op.outputs))]
    return [graph.Gather(x, index, axis=op.get_attr("axis")) for index in range(len(op.outputs))]


def convert_split(graph: GraphBuilder, op: tf.Operation, axis: Value, x: Value) -> Value:
    return graph.Split(x, axis=get_constant(axis), num_outputs=len(op.outputs), output_count=len(op.outputs))


def convert_split_by_sizes(graph: GraphBuilder, op: tf.Operation, x: Value, _: Value, axis: Value) -> Value:
    sizes = [output.shape[get_constant(axis)] for output in op.outputs]
    if None in sizes:
        raise NotImplementedError
    return graph.Split(x, sizes, axis=get_constant(axis), output_count=len(sizes))


def convert_slice(graph: GraphBuilder, op: tf.Operation, x: Value, starts: Value, sizes: Value) -> Value:
    return graph.Slice(x, starts, graph.Where(graph.Less(sizes, 0), MAX_INDEX, graph.Add(starts, sizes)))


def convert_reverse(graph: GraphBuilder, op: tf.Operation, x: Value, axes: Value) -> Value:
    steps = [-1] * len(get_constant(axes))
    return graph.Slice(x, steps, [-MAX_INDEX] * len(steps), axes, steps)


def convert_concat_offsets(graph: GraphBuilder, op: tf.Operation, axis: Value, *shapes: Value) -> list[Value]:
    """The index at which each input starts in their concatenation."""
    axis_mask = np.eye(op.inputs[1].shape[0], dtype=np.int64)[get_constant(axis)]
    sizes = (graph.Mul(shape, axis_mask) for shape in shapes[:-1])
    return list(accumulate(sizes, graph.Add, initial=0 * axis_mask))


def convert_list_write(graph: GraphBuilder, op: tf.Operation, items: Value, index: Value, item: Value) -> Value:
    """Supports only a loop that writes each index in order. ONNX Runtime rejects an index past the end."""
    if not isinstance(index, Symbol):
        raise NotImplementedError
    return graph.SequenceInsert(items, item, index)


def convert_strided_slice(
    graph: GraphBuilder, op: tf.Operation, x: Value, begin: Value, end: Value, strides: Value, rank: int | None = None
) -> Value:
    """Python's indexing. Each entry is a slice, an index, a new axis or an ellipsis, according to the op's masks."""
    steps = get_constant(strides)
    begin_mask, end_mask, ellipsis_mask, new_axis_mask, index_mask = (
        [op.get_attr(f"{name}_mask") >> entry & 1 for entry in range(len(steps))]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    if getattr(x, "elements", None) and index_mask == [1] and not isinstance(begin, Symbol):
        return graph.get_element(x, begin.item())
    axis = 0  # of the current result
    rank = get_rank(op.inputs[0]) if rank is None else rank
    for entry, step in enumerate(steps):
        if ellipsis_mask[entry]:
            axis += rank - (len(steps) - 1 - sum(new_axis_mask))
        elif index_mask[entry]:
            x = graph.Gather(x, graph.get_element(begin, entry), axis=axis)
        elif new_axis_mask[entry]:
            x = graph.Unsqueeze(x, [axis])
            axis += 1
        else:
            if not (begin_mask[entry] and end_mask[entry] and step == 1):
                start = (0 if step > 0 else -1) if begin_mask[entry] else graph.get_element(begin, entry)
                stop = np.sign(step) * MAX_INDEX if end_mask[entry] else graph.get_element(end, entry)
                x = graph.Slice(x, graph.make_vector([start]), graph.make_vector([stop]), [axis], [step])
            axis += 1
    return x


def convert_strided_slice_gradient(graph: GraphBuilder, op: tf.Operation, shape: Value, *inputs: Value) -> Value:
    """Applies the slice to the flat indices, and scatters the gradient to those."""
    *bounds, gradient = inputs
    size = graph.ReduceProd(shape, keepdims=0)
    all_indices = graph.Reshape(graph.Range(0, size, 1), shape)
    begin, end, strides = bounds
    indices = convert_strided_slice(graph, op, all_indices, begin, end, strides, rank=op.inputs[0].shape[0])
    zeros = graph.Expand(0.0, graph.Unsqueeze(size, [0]))
    flat = graph.ScatterElements(zeros, graph.Reshape(indices, [-1]), graph.Reshape(gradient, [-1]))
    return graph.Reshape(flat, shape)


def convert_gather(graph: GraphBuilder, op: tf.Operation, x: Value, indices: Value, axis: Value = None) -> Value:
    axis = 0 if axis is None else get_constant(axis)
    batch_rank = op.get_attr("batch_dims")
    if batch_rank == 0:
        return graph.Gather(x, indices, axis=axis)
    rank = get_rank(op.inputs[0])
    index_rank = get_rank(op.inputs[1])
    axis %= rank
    batch_rank += index_rank if batch_rank < 0 else 0
    if rank == index_rank == batch_rank + 1:
        return graph.GatherElements(x, indices, axis=axis)
    # GatherND indexes the first axis after the batch's.
    if axis != batch_rank:
        x = graph.Transpose(x, perm=_move_axes(rank, [axis], batch_rank))
    output = graph.GatherND(x, graph.Unsqueeze(indices, [-1]), batch_dims=batch_rank)
    if axis == batch_rank:
        return output
    return graph.Transpose(output, perm=_move_axes(get_rank(op.outputs[0]), range(batch_rank, index_rank), axis))


def _move_axes(rank: int, axes: Any, destination: int) -> list[int]:
    others = [axis for axis in range(rank) if axis not in axes]
    return [*others[:destination], *axes, *others[destination:]]


def convert_segment_sum(graph: GraphBuilder, op: tf.Operation, x: Value, segment_ids: Value, count: Value) -> Value:
    """ScatterND would be shorter, but its threads race on repeated indices."""
    row_shape = graph.Shape(x, start=get_rank(op.inputs[1]))
    zeros = graph.Expand(make_scalar(0, op.inputs[0]), graph.Concat(graph.make_vector([count]), row_shape, axis=0))
    rows = graph.Flatten(x, axis=get_rank(op.inputs[1]))
    indices = graph.Expand(graph.Reshape(segment_ids, [-1, 1]), graph.Shape(rows))
    sums = graph.ScatterElements(graph.Flatten(zeros, axis=1), indices, rows, reduction="add")
    return graph.Reshape(sums, graph.Shape(zeros))


def convert_scatter(graph: GraphBuilder, op: tf.Operation, indices: Value, updates: Value, shape: Value) -> Value:
    return graph.ScatterND(graph.Expand(make_scalar(0, op.outputs[0]), shape), indices, updates, reduction="add")


def convert_dynamic_stitch(graph: GraphBuilder, op: tf.Operation, *inputs: Value) -> Value:
    """Gradients use it only to replace the elements of a shape."""
    elements = {}
    for indices, values in zip(inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :], strict=True):
        flat_values = graph.Reshape(values, [-1])
        for position, index in enumerate(np.ravel(get_constant(indices))):
            elements[index] = graph.get_element(flat_values, position)
    return graph.make_vector([elements[index] for index in sorted(elements)])


def convert_broadcast_gradient_arguments(graph: GraphBuilder, op: tf.Operation, *shapes: Value) -> list[Value]:
    """For each operand, the axes of the result along which it has size 1."""
    lengths = [tensor.shape[0] for tensor in op.inputs]
    if None in lengths:
        raise NotImplementedError
    padded_shapes = (graph.Pad(x, [max(lengths) - length, 0], 1) for x, length in zip(shapes, lengths, strict=True))
    return [graph.Gather(graph.NonZero(graph.Equal(shape, 1)), 0) for shape in padded_shapes]


def convert_select(graph: GraphBuilder, op: tf.Operation, condition: Value, x: Value, y: Value) -> Value:
    if op.type == "Select" and 0 < get_rank(op.inputs[0]) < get_rank(op.outputs[0]):  # That op aligns the first axes.
        raise NotImplementedError
    if op.outputs[0].dtype == tf.bool:  # ONNX Runtime's Where has no kernel for that type.
        return graph.Or(graph.And(condition, x), graph.And(graph.Not(condition), y))
    return graph.Where(condition, x, y)


def convert_pad(graph: GraphBuilder, op: tf.Operation, x: Value, paddings: Value, *value: Value) -> Value:
    return graph.Pad(x, graph.Reshape(graph.Transpose(paddings), [-1]), *value)


def convert_one_hot(graph: GraphBuilder, op: tf.Operation, indices: Value, depth: Value, *values: Value) -> Value:
    if op.get_attr("axis") != -1:
        raise NotImplementedError
    return graph.Where(graph.Equal(graph.Unsqueeze(indices, [-1]), graph.Range(0, depth, 1)), *values)


HANDLERS: dict[str, Any] = {
    "BroadcastGradientArgs": convert_broadcast_gradient_arguments,
    "BroadcastTo": lambda graph, op, x, shape: graph.Expand(x, shape),
    "Cast": convert_cast,
    "ConcatOffset": convert_concat_offsets,
    "ConcatV2": lambda graph, op, *inputs: graph.Concat(*inputs[:-1], axis=get_constant(inputs[-1])),
    "DynamicStitch": convert_dynamic_stitch,
    "ExpandDims": lambda graph, op, x, axis: graph.Unsqueeze(x, np.ravel(get_constant(axis))),
    "Fill": lambda graph, op, shape, value: graph.Expand(value, shape),
    "GatherNd": lambda graph, op, x, indices: graph.GatherND(x, indices),
    "GatherV2": convert_gather,
    "OneHot": convert_one_hot,
    "OnesLike": lambda graph, op, x: graph.Expand(make_scalar(1, op.inputs[0]), graph.Shape(x)),
    "Pack": convert_pack,
    "Pad": convert_pad,
    "PadV2": convert_pad,
    "Range": lambda graph, op, *bounds: graph.Range(*bounds),
    "Reshape": convert_reshape,
    "ResourceGather": convert_gather,
    "ReverseV2": convert_reverse,
    "ScatterNd": convert_scatter,
    "Select": convert_select,
    "SelectV2": convert_select,
    "Shape": convert_shape,
    "ShapeN": lambda graph, op, *inputs: [graph.Shape(x) for x in inputs],
    "Size": lambda graph, op, x: graph.Size(x) if isinstance(x, Symbol) else np.array(x.size),
    "Slice": convert_slice,
    "Split": convert_split,
    "SplitV": convert_split_by_sizes,
    "Squeeze": lambda graph, op, x: graph.Squeeze(x, *filter(None, [op.get_attr("squeeze_dims")])),
    "StridedSlice": convert_strided_slice,
    "StridedSliceGrad": convert_strided_slice_gradient,
    # A list that a loop reads stays a tensor, and one that it writes is a sequence.
    "TensorListFromTensor": lambda graph, op, x, _: x,
    "TensorListGetItem": lambda graph, op, items, index, _: graph.Gather(items, index),
    "TensorListReserve": lambda graph, op, *_: graph.SequenceEmpty(),
    "TensorListSetItem": convert_list_write,
    "TensorListStack": lambda graph, op, items, _: graph.ConcatFromSequence(items, axis=0, new_axis=1),
    "TensorScatterUpdate": lambda graph, op, *inputs: graph.ScatterND(*inputs),
    "Tile": lambda graph, op, x, repeats: graph.Tile(x, repeats),
    "Transpose": convert_transpose,
    "Unpack": convert_unpack,
    "UnsortedSegmentSum": convert_segment_sum,
    "Where": lambda graph, op, mask: graph.Transpose(graph.NonZero(mask)),
    "ZerosLike": lambda graph, op, x: graph.Expand(make_scalar(0, op.inputs[0]), graph.Shape(x)),
}
