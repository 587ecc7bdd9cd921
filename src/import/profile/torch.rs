//! PyTorch's names for operations and types, in its traces and its dumps alike.

/// `allgatherbase` for `_allgather_base`. PyTorch spells one operation in several ways.
pub fn operation_word(name: &[u8]) -> String {
    str::from_utf8(name).unwrap_or_default().replace('_', "").to_lowercase()
}

/// By the names of `c10::ScalarType`.
pub fn element_bytes(dtype: &[u8]) -> Option<u64> {
    Some(match dtype {
        b"Byte" | b"Char" | b"Bool" | b"QInt8" | b"QUInt8" | b"Bits8" | b"Float4_e2m1fn_x2" => 1,
        b"Half" | b"BFloat16" | b"Short" | b"UInt16" | b"Bits16" => 2,
        b"Float" | b"Int" | b"UInt32" | b"QInt32" | b"ComplexHalf" => 4,
        b"Double" | b"Long" | b"UInt64" | b"ComplexFloat" => 8,
        b"ComplexDouble" => 16,
        _ if dtype.starts_with(b"Float8_") => 1,
        _ => return None,
    })
}
