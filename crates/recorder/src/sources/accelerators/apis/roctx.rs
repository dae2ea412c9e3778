//! ROCTX's ranges.
//!
//! ROCm has had two libraries for them, with different interfaces for tools and the same functions for programs. So those
//! functions are wrapped, which also leaves another tool in place.

use memline_layout::Annotation::Roctx;

use super::{Function, row};
use crate::observers::annotations::Range;
use crate::os::arch::{Decision, Then};
use crate::sources::accelerators::request::Request;

pub static FUNCTIONS: &[Function] = &[
    row(c"roctxRangePushA", |request| {
        begin(request, Range::Pushed(Roctx, 0));
        request.pass()
    }),
    row(c"roctxRangePop", |request| {
        Range::Pushed(Roctx, 0).end();
        request.pass()
    }),
    row(c"roctxRangeStartA", |request| {
        let number = request.forward();
        begin(request, Range::Numbered(Roctx, number));
        Decision(number as usize, Then::Return)
    }),
    row(c"roctxRangeStop", |request| {
        Range::Numbered(Roctx, request.argument(0)).end();
        request.pass()
    }),
];

fn begin(request: &Request, range: Range) {
    // SAFETY: both functions take a C string.
    range.begin(unsafe { request.text(0) }.unwrap_or_default().to_bytes());
}
