//! Packed repeated fields that stay in their wire form.
//!
//! Protocol Buffers writes a packed list of numbers exactly as it writes the `bytes` of their varints. A field that is
//! declared as those bytes takes about one byte for each number, and is neither decoded to be read nor encoded to be stored.

/// Appends `number` as a varint.
#[inline]
pub(crate) fn push(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// How many varints `bytes` has.
pub(crate) fn count(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte < 0x80).count()
}

/// Takes the first varint off `bytes`. Past their end, every number is 0.
#[inline(always)]
pub(crate) fn take(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0u32);
    while let Some((&byte, rest)) = bytes.split_first() {
        *bytes = rest;
        number |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte < 0x80 {
            break;
        }
        shift = shift.wrapping_add(7);
    }
    number
}

/// Takes the first `numbers` varints off `bytes`, or all if it has fewer.
pub(crate) fn skip(bytes: &mut &[u8], mut numbers: usize) {
    // So many bytes cannot hold more numbers than are left to skip.
    while numbers != 0 && !bytes.is_empty() {
        let (passed, rest) = bytes.split_at(numbers.min(bytes.len()));
        (*bytes, numbers) = (rest, numbers - count(passed));
    }
}

/// The numbers in `bytes`.
pub(crate) fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| take(&mut bytes)))
}

/// The sum of the numbers in `bytes`, or the highest number if that overflows.
pub(crate) fn sum(mut bytes: &[u8]) -> u64 {
    let mut sum = 0u64;
    while !bytes.is_empty() {
        // Most stretches have only numbers of one byte, which the processor sums side by side.
        let part = match bytes.split_first_chunk::<32>() {
            Some((stretch, rest)) if stretch.is_ascii() => {
                bytes = rest;
                stretch.iter().map(|&byte| u32::from(byte)).sum::<u32>().into()
            }
            _ => (0..8).map(|_| take(&mut bytes)).fold(0, u64::saturating_add),
        };
        sum = sum.saturating_add(part);
    }
    sum
}

/// The varint by which a `sint32` field holds `number`.
#[inline]
pub(crate) fn zigzag(number: i32) -> u64 {
    ((number << 1 ^ number >> 31) as u32).into()
}

/// The number that `varint` stands for in a `sint32` field.
#[inline]
pub(crate) fn unzigzag(varint: u64) -> i32 {
    (varint as u32 >> 1) as i32 ^ -((varint & 1) as i32)
}

/// Writes a column that leaves out the zeros at its end.
#[derive(Default)]
pub(crate) struct Trimmed {
    pub(crate) bytes: Vec<u8>,
    count: usize,
}

impl Trimmed {
    /// Sets the number at `index`, which is higher than any before.
    #[inline]
    pub(crate) fn set(&mut self, index: usize, number: u64) {
        if number != 0 {
            self.bytes.resize(self.bytes.len() + index - self.count, 0);
            push(&mut self.bytes, number);
            self.count = index + 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[derive(PartialEq, Message)]
    struct Decoded {
        #[prost(uint64, repeated, tag = "1")]
        unsigned: Vec<u64>,
        #[prost(sint32, repeated, tag = "2")]
        signed: Vec<i32>,
    }

    #[derive(Message)]
    struct Packed {
        #[prost(bytes = "vec", tag = "1")]
        unsigned: Vec<u8>,
        #[prost(bytes = "vec", tag = "2")]
        signed: Vec<u8>,
    }

    #[test]
    fn the_bytes_are_those_of_prosts_packed_fields() {
        let decoded = Decoded {
            unsigned: vec![0, 127, 128, 1 << 35, u64::MAX],
            signed: vec![0, -1, 64, i32::MIN, i32::MAX],
        };
        let mut packed = Packed::default();
        decoded.unsigned.iter().for_each(|&number| push(&mut packed.unsigned, number));
        decoded.signed.iter().for_each(|&number| push(&mut packed.signed, zigzag(number)));
        assert_eq!(packed.encode_to_vec(), decoded.encode_to_vec());
        assert_eq!(Vec::from_iter(unpack(&packed.unsigned)), decoded.unsigned);
        assert_eq!(Vec::from_iter(unpack(&packed.signed).map(unzigzag)), decoded.signed);
        assert_eq!(count(&packed.unsigned), 5);
        for skipped in 0..7 {
            let mut rest = &packed.unsigned[..];
            skip(&mut rest, skipped);
            assert_eq!(Vec::from_iter(unpack(rest)), decoded.unsigned[skipped.min(5)..]);
        }
    }

    #[test]
    fn a_sum_takes_in_short_and_long_numbers() {
        let mut bytes = Vec::new();
        (0..1000).for_each(|index| push(&mut bytes, if index % 90 == 0 { 1 << 20 } else { 3 }));
        assert_eq!(sum(&bytes), (12 << 20) + 988 * 3);
    }
}
