//! The log lines of Samsung's heap_trace.

use core::fmt;

/// One line's figures in a [`TraceLog`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceTotals {
    /// The most bytes that were live at once.
    pub peak_bytes: u64,
    /// All bytes that were allocated.
    pub allocated_bytes: u64,
    /// The bytes that were allocated and freed again.
    pub freed_bytes: u64,
}

/// The two lines that end a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceLog {
    /// The kind `heap`.
    pub heap: TraceTotals,
    /// The kind `gpu`.
    pub gpu: TraceTotals,
}

impl fmt::Display for TraceLog {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (side, noun, TraceTotals { peak_bytes, allocated_bytes, freed_bytes }) in
            [("CPU", "heap", self.heap), ("GPU", "mem", self.gpu)]
        {
            write!(out, "On {side} - Peak {noun} usage: {peak_bytes} B, ")?;
            writeln!(out, "Total allocated: {allocated_bytes} B, Total deallocated: {freed_bytes} B")?;
        }
        Ok(())
    }
}
