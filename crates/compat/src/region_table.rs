//! The table of regions as CSV: RFC 4180's quoting, LF endings, and the number of ranks last.

/// The first line. The columns up to `slowest_rank` are those of the region timers that memline replaces.
pub const HEADER: &str = "label,minimum_samples,maximum_samples,minimum_work_units,maximum_work_units,\
    global_minimum_seconds,global_maximum_seconds,minimum_total_seconds,mean_total_seconds,maximum_total_seconds,\
    slowest_rank,heap_allocations,heap_allocated_bytes,heap_growth_bytes,heap_peak_bytes,heap_peak_rank,\
    mapped_peak_bytes,gpu_peak_bytes,arena_peak_bytes,ranks\n";
