"""The inner loops of the quantized store. They share a file, since Numba caches by file."""

from typing import Any

import numba  # noqa: F401  First and whole, since another thread may be importing it too.
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from models.arrays import Floats, Integers, Mask
from models.kernels.jit import kernel

UInt16Array = NDArray[np.uint16]
UInt64Array = NDArray[np.uint64]

BLOCK_SIZE = 256  # Coarse codes are stored word-major in blocks of this size, for SIMD scans.
OUTLIER = 0xFFFF  # The first word and the score of a coarse code that is too inaccurate.
CODE_HEADER_WORDS = 6  # The words that begin a code: its bias, lowest value and step, as float32.
SCORE_BIN_WIDTH = 32
_SAMPLE_STRIDE = 61  # A prime, to avoid aliasing with interleaved cameras.
_LANES = 64
_PREFETCH_DISTANCE = 12

_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.uintp, types.int64)
)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing: Any, address: Any) -> Any:
    def emit_instructions(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32_type, pointer_type = cgutils.int32_t, cgutils.voidptr_t
        function_type = ir.FunctionType(
            ir.VoidType(), [pointer_type, int32_type, int32_type, int32_type]
        )
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        destination = builder.inttoptr(arguments[0], pointer_type)
        builder.call(function, [destination, int32_type(0), int32_type(3), int32_type(1)])

    return types.void(types.int64), emit_instructions


@intrinsic  # type: ignore[untyped-decorator]
def _compare_at_least(typing: Any, address: Any, minimum: Any) -> Any:
    """Return a bitmask of which of the 64 uint16 values at `address` are at least `minimum`."""

    def emit_instructions(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(16), _LANES)
        values = builder.load(builder.inttoptr(arguments[0], lanes.as_pointer()), align=2)
        first_lane = builder.insert_element(lanes(None), arguments[1], cgutils.int32_t(0))
        broadcast = builder.shuffle_vector(
            first_lane, first_lane, ir.VectorType(cgutils.int32_t, _LANES)(None)
        )
        return builder.bitcast(builder.icmp_unsigned(">=", values, broadcast), ir.IntType(_LANES))

    return types.int64(types.int64, types.uint16), emit_instructions


@intrinsic  # type: ignore[untyped-decorator]
def _count_trailing_zeros(typing: Any, bits: Any) -> Any:
    def emit_instructions(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit_instructions


@kernel
def scan_coarse_codes(
    coarse_codes: UInt16Array, weights: UInt16Array, mask: Mask, scores: UInt16Array
) -> None:
    """Fill `scores` (queries, rows) with each code's weighted field sum, or 0 outside `mask`.

    A coarse code's first word is one field, and the others have 4 each. The sum wraps, so a field
    needs no mask: the weight of the next cancels the bits above it.
    """
    total = np.empty(BLOCK_SIZE, dtype=np.uint16)
    for block in range(len(mask) // BLOCK_SIZE):
        for query in range(len(weights)):
            a, b = weights[query, 0, 0], weights[query, 0, 1]
            for row in range(BLOCK_SIZE):
                total[row] = a * coarse_codes[block, 0, row] + b
            for word in range(1, coarse_codes.shape[1]):
                a, b = weights[query, word, 0], weights[query, word, 1]
                c, d = weights[query, word, 2], weights[query, word, 3]
                for row in range(BLOCK_SIZE):
                    x = coarse_codes[block, word, row]
                    total[row] += a * x + b * (x >> 4) + c * (x >> 8) + d * (x >> 12)
            for row in range(BLOCK_SIZE):
                index, is_outlier = (
                    np.uint64(block * BLOCK_SIZE + row),
                    coarse_codes[block, 0, row] == OUTLIER,
                )
                scores[query, index] = (total[row] | -np.int16(is_outlier)) & -np.int16(mask[index])


@kernel
def estimate_score_ranks(scores: UInt16Array) -> Integers:
    """Estimate the descending cumulative histogram of `scores`, excluding outliers."""
    ranks = np.zeros(OUTLIER // SCORE_BIN_WIDTH + 1, dtype=np.int64)
    for index in range(0, len(scores), _SAMPLE_STRIDE):
        ranks[(OUTLIER - scores[index]) // SCORE_BIN_WIDTH] += _SAMPLE_STRIDE * (
            0 < scores[index] < OUTLIER
        )
    return ranks.cumsum()


@kernel
def find_scores_in_range(scores: UInt16Array, minimum: int, upper_bound: int) -> Integers:
    """Return the positions of scores in [`minimum`, `upper_bound`). Needs a multiple of 64."""
    positions, count = np.empty(16384, dtype=np.int64), 0
    address, start = np.int64(scores.ctypes.data), 0
    while True:
        while start < len(scores) and count + _LANES <= len(positions):
            bits = _compare_at_least(address + 2 * start, np.uint16(minimum))
            while bits:
                index = start + _count_trailing_zeros(bits)
                positions[count] = index
                count += scores[index] < upper_bound
                bits &= bits - 1
            start += _LANES
        if start == len(scores):
            return positions[:count]
        positions = np.concatenate((positions, positions, positions, positions))


@kernel
def write_codes(
    centred_vectors: Floats, biases: Floats, positions: Integers, codes: UInt16Array
) -> None:
    """Quantize each vector to 4 bits per value, between its own minimum and maximum."""
    words = codes.shape[1] - CODE_HEADER_WORDS
    levels, headers = np.zeros((4, words), dtype=np.uint16), codes.view(np.float32)
    flat_levels, keys = levels.reshape(-1), centred_vectors.view(np.int32)
    bounds = np.empty(2, dtype=np.int32)
    for index in range(len(positions)):
        # As integers, since a compiler will not vectorise a float minimum.
        minimum, maximum = np.int32(2**31 - 1), np.int32(-(2**31))
        for column in range(centred_vectors.shape[1]):
            key = np.int32(keys[index, column] ^ ((keys[index, column] >> 31) & 0x7FFFFFFF))
            minimum, maximum = min(minimum, key), max(maximum, key)
        bounds[0] = minimum ^ ((minimum >> 31) & 0x7FFFFFFF)
        bounds[1] = maximum ^ ((maximum >> 31) & 0x7FFFFFFF)
        min_value, max_value = bounds.view(np.float32)
        step = np.float32(np.maximum((max_value - min_value) / 15, 1e-12))
        inverse_step, values = np.float32(1) / step, centred_vectors[index]
        for column in range(len(values)):
            flat_levels[column] = np.int32(
                (values[column] - min_value) * inverse_step + np.float32(0.5)
            )
        row = positions[index]
        headers[row, 0], headers[row, 1], headers[row, 2] = biases[index], min_value, step
        code = codes[row, CODE_HEADER_WORDS:]
        code[:] = 0
        for field in range(4):
            for word in range(words):
                code[word] |= levels[field, word] << (4 * field)


@kernel
def score_codes(codes: UInt16Array, positions: Integers, probe: Floats) -> tuple[Floats, Floats]:
    """Return each code's bias plus its product with a centred `probe`, and the standard errors."""
    words, row_bytes = codes.shape[1] - CODE_HEADER_WORDS, codes.strides[0]
    weight_step = np.float32(
        max(np.abs(probe).max() / 546, 1e-30)
    )  # So that a word's sum fits 16 bits.
    weights = np.zeros((4, words), dtype=np.int16)
    weights.reshape(-1)[: len(probe)] = np.rint(probe / weight_step)
    # The codes are centred, which minimizes the error from rounding the probe.
    total, rounding_offset = (
        probe.sum(),
        np.float32(7.5 * (probe.sum() - weight_step * weights.sum())),
    )
    error_scale = np.sqrt((probe * probe).sum() / 12 + len(probe) * weight_step**2)
    headers, address = codes.view(np.float32), np.int64(codes.ctypes.data)
    scores, errors = np.empty((2, len(positions)), dtype=np.float32)
    for index in range(len(positions)):
        prefetch_address = (
            address + row_bytes * positions[min(index + _PREFETCH_DISTANCE, len(positions) - 1)]
        )
        for line in range(0, row_bytes + 63, 64):
            _prefetch(prefetch_address + min(line, row_bytes - 1))
        row = positions[index]
        product = np.int32(0)
        for word in range(words):
            x = codes[row, np.uint64(CODE_HEADER_WORDS + word)]
            low_sum = weights[0, word] * (x & 15) + weights[1, word] * (x >> 4 & 15)
            high_sum = weights[2, word] * (x >> 8 & 15) + weights[3, word] * (x >> 12)
            product = np.int32(product + np.int16(low_sum + high_sum))
        steps = weight_step * np.float32(product) + rounding_offset
        scores[index] = headers[row, 0] + headers[row, 1] * total + headers[row, 2] * steps
        errors[index] = headers[row, 2] * error_scale
    return scores, errors


@kernel
def read_records(descriptor: int, positions: Integers, records: UInt64Array) -> None:
    """Read `records`, with one call per contiguous run. Leave unreadable ones unchanged."""
    row_bytes, start = records.strides[0], 0
    for end in range(1, len(positions) + 1):
        if end == len(positions) or positions[end] != positions[end - 1] + 1:
            destination, length = records[start:].ctypes.data, np.uintp(row_bytes * (end - start))
            _pread(np.intc(descriptor), destination, length, row_bytes * positions[start])
            start = end


@kernel
def compute_checksums(records: UInt64Array) -> UInt64Array:
    """Return each record's checksum, excluding its first word. It is nonzero for zeros."""
    sums = np.empty(len(records), dtype=np.uint64)
    for index in range(len(records)):
        total, record = np.uint64(1), records[index, 1:]
        for word in range(len(record)):
            word_hash = (record[word] + np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
            total += word_hash ^ (word_hash >> np.uint64(29))
        sums[index] = total
    return sums


@kernel
def encode_float16(floats: Floats, records: UInt16Array, offset: int) -> None:
    """Write `floats`, all under 65,504 in magnitude, as NumPy's slower float16 conversion does."""
    sums = np.empty(floats.shape[1], dtype=np.float32)
    bits, sum_bits = floats.view(np.int32), sums.view(np.int32)
    for row in range(len(floats)):
        # Adding 0.5 rounds a subnormal's mantissa into the lowest bits of the sum.
        for column in range(len(sums)):
            sums[column] = abs(floats[row, column]) + np.float32(0.5)
        for column in range(len(sums)):
            magnitude = np.int32(bits[row, column] & 0x7FFFFFFF)
            # Rebias the exponent, and round to the nearest even mantissa.
            normal = np.int32(magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
            half_bits = normal if magnitude >= 113 << 23 else sum_bits[column] & 0xFFFF
            records[row, np.uint64(offset + column)] = half_bits | bits[row, column] >> 16 & 0x8000


@kernel
def decode_float16(records: UInt16Array, offset: int, dimension: int) -> Floats:
    """Convert each record's float16 values to float32, several times faster than NumPy."""
    floats = np.empty((len(records), dimension), dtype=np.float32)
    bits = floats.view(np.uint32)
    for row in range(len(records)):
        for column in range(dimension):
            half_bits = records[row, np.uint64(offset + column)]
            bits[row, column] = (half_bits & 0x8000) << 16 | (half_bits & 0x7FFF) << 13
        for column in range(dimension):
            floats[row, column] *= np.float32(2.0**112)
    return floats
