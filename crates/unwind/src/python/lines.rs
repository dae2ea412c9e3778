//! Finds the line of an instruction in a code object's table of lines.

/// How a table of lines is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineFormat {
    /// Version 3.9: pairs of bytes. The first is the length of the current line's code, and the second leads to the next line.
    Increments,
    /// Version 3.10: pairs of bytes. The first is a length of code, and the second leads to its line, or is -128 for none.
    Ranges,
    /// From version 3.11: entries whose first byte alone has its top bit set, and gives a form and a length.
    Locations,
}

/// A place in a table of lines. Going on from it spares a large module's code a pass from the start for each instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineCursor {
    /// The next entry's place in the table.
    index: usize,
    /// Where that entry's code starts, in bytes.
    offset: u64,
    /// The line so far, less the code's first.
    line: i64,
}

/// One entry of a table.
struct Entry {
    table_bytes: usize,
    code_bytes: u64,
    line_change: i64,
    /// How the line of its code differs from the line so far, if it has one.
    own_change: Option<i64>,
}

impl LineFormat {
    fn first_entry(self, table: &[u8]) -> Option<Entry> {
        if self != Self::Locations {
            let [length, change] = *table.first_chunk()?;
            let change =
                Some(i64::from(change as i8)).filter(|&change| self == Self::Increments || change != -128);
            let own_change = if self == Self::Increments { Some(0) } else { change };
            return Some(Entry {
                table_bytes: 2,
                code_bytes: length.into(),
                line_change: change.unwrap_or(0),
                own_change,
            });
        }
        let (&first, rest) = table.split_first()?;
        let fields = &rest[..rest.iter().position(|&byte| byte >= 0x80).unwrap_or(rest.len())];
        let own_change = match first >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_varint(fields)),
            form => Some(form.saturating_sub(10).into()),
        };
        let code_bytes = 2 * (u64::from(first & 7) + 1);
        Some(Entry {
            table_bytes: 1 + fields.len(),
            code_bytes,
            line_change: own_change.unwrap_or(0),
            own_change,
        })
    }
}

/// The number at the start of `bytes`: six bits in each, lowest first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (byte, shift) in bytes.iter().zip((0..36).step_by(6)) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

impl LineCursor {
    /// How many lines after its code's first the instruction at the byte `offset` is, if it has a line. The cursor must be
    /// new, or have been used with the same `table` only.
    pub fn seek(&mut self, format: LineFormat, table: &[u8], offset: u64) -> Option<i64> {
        if offset < self.offset {
            *self = Self::default();
        }
        while let Some(entry) = format.first_entry(table.get(self.index..)?) {
            if offset < self.offset + entry.code_bytes {
                return Some(self.line + entry.own_change?);
            }
            self.index += entry.table_bytes;
            self.offset += entry.code_bytes;
            self.line += entry.line_change;
        }
        (format == LineFormat::Increments).then_some(self.line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts the line of each offset, with a new cursor and with one that goes forward and back.
    fn assert_lines(format: LineFormat, table: &[u8], expected: &[(u64, Option<i64>)]) {
        let mut kept = LineCursor::default();
        for &(offset, line) in expected.iter().chain(expected.iter().rev()) {
            assert_eq!(LineCursor::default().seek(format, table, offset), line, "{offset}");
            assert_eq!(kept.seek(format, table, offset), line, "{offset}");
        }
    }

    #[test]
    fn increments_may_be_split_or_negative_and_the_last_line_has_no_end() {
        let table = [4, 1, 254, 0, 6, 127, 0, 3, 2, -100i8 as u8];
        let lines = [(0, 0), (4, 1), (262, 1), (264, 131), (266, 31), (9000, 31)];
        assert_lines(LineFormat::Increments, &table, &lines.map(|(offset, line)| (offset, Some(line))));
    }

    #[test]
    fn a_range_may_be_empty_or_have_no_line() {
        let table = [4, 1, 2, 0x80, 0, 127, 6, 2];
        assert_lines(LineFormat::Ranges, &table, &[(2, Some(1)), (4, None), (6, Some(130)), (12, None)]);
    }

    #[test]
    fn each_form_of_location_gives_its_line() {
        let entry = |form: u8, units: u8| 0x80 | form << 3 | (units - 1);
        // 100 lines on is 200, which is 8 + 3 * 64. One line back is 3.
        let table = [
            &[entry(3, 1), 0x11][..],
            &[entry(12, 2), 4, 9],
            &[entry(15, 1)],
            &[entry(14, 8), 64 | 8, 3, 0, 1, 1],
            &[entry(13, 1), 3],
        ];
        let lines = [(0, Some(0)), (4, Some(2)), (6, None), (22, Some(102)), (24, Some(101)), (26, None)];
        let mut bytes = [0; 14];
        bytes.iter_mut().zip(table.into_iter().flatten()).for_each(|(place, &byte)| *place = byte);
        assert_lines(LineFormat::Locations, &bytes, &lines);
    }
}
