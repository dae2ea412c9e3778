//! What the languages' runtimes keep until exit. It is no leak, for a budget or for an assertion.

/// What `setlocale` and its kin keep.
pub const LOCALES: &str = "locales and character sets";
/// What Rust's standard library keeps.
pub const RUST: &str = "the Rust runtime";
/// The most that Rust's standard library keeps at one site, apart from what each thread has: the buffer of `stdin`.
pub const RUST_SITE_MAX_BYTES: u64 = 8192;
/// What the C library keeps, if it has no better description.
pub const C_STATE: &str = "the C library's own state";
/// What streams keep.
pub const STREAMS: &str = "stream buffers";
/// How the names of OpenMP's libraries start. They keep a pool of threads.
pub const OPENMP_MODULES: [&str; 3] = ["libgomp.so", "libomp.so", "libiomp5.so"];
/// The functions of those libraries that hand their block to the program.
pub const OPENMP_ALLOCATORS: [&str; 3] = ["^omp_*alloc$", "^GOMP_alloc$", "^kmp*_alloc$"];
/// The functions of the C library that allocate a `FILE`, without their leading underscores.
const STREAM_OPENERS: [&str; 6] = ["fopen", "fdopen", "popen", "tmpfile", "fmemopen", "setmntent"];

/// How much of what a function allocates is kept once. The same stack can also hold what the program has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Every block.
    All,
    /// All that a site holds, if that is at most this many blocks.
    Blocks(u64),
    /// All that a site holds, if that is at most this many bytes.
    Bytes(u64),
    /// The table of thread-local storage, unless its thread has ended and was never joined.
    ThreadTable,
    /// Another block that each thread has.
    PerThread,
    /// The environment, less the values that have been replaced or removed.
    Environment,
    /// The buffers of the standard streams.
    StandardBuffers,
}

/// A built-in suppression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What is kept, as reports say it.
    pub what: &'static str,
    /// How much of what the function allocates is kept.
    pub extent: Extent,
}

impl Rule {
    /// The rule that covers all of `what`.
    pub const fn all(what: &'static str) -> Self {
        Self { what, extent: Extent::All }
    }
}

/// What is kept, and the functions that allocate it, without their leading underscores. The first match counts.
#[rustfmt::skip]
const RULES: [(&str, Extent, &[&str]); 14] = [
    (STREAMS, Extent::StandardBuffers, &["^IO_file_doallocate$"]),
    (STREAMS, Extent::All, &[
        "^IO_*doalloc", "^IO_*pbackfail$", "^std::ios_base::sync_with_stdio", "^std::ios_base::Init",
    ]),
    // There are eight standard streams.
    (STREAMS, Extent::Blocks(8), &["^std::ios_base::_M_grow_words"]),
    (LOCALES, Extent::All, &[
        "^setlocale$", "^nl_", "gettext$", "textdomain", "^wcsmbs_", "fwide$", "wprintf", "wscanf", "^mb*towc",
        "^wc*tomb", "^btowc$", "^wctob$", "^mblen$", "^mbrlen$", "getwc", "putwc", "^fgetws", "^fputws",
    ]),
    // One locale has a name for each of twelve categories.
    (LOCALES, Extent::Blocks(12), &[
        "^std::locale::", "^std::__*punct_cache<", "^std::__use_cache<", "^std::num_put<", "^std::num_get<",
    ]),
    ("time zones", Extent::All, &[
        "^tz", "^localtime", "^gmtime", "^mktime", "^timegm$", "^ctime", "^strftime", "^wcsftime",
    ]),
    ("name services", Extent::All, &[
        "^nss_", "^resolv_", "^res_*init$", "^check_pf$", "^getpw", "^getgr", "^getsp", "^gethostby", "^getservby",
        "^getprotoby", "^getlogin",
    ]),
    (C_STATE, Extent::Environment, &["^setenv$", "^putenv$", "^add_to_environ$"]),
    // This is room for over a hundred handlers, all registered by one call.
    (C_STATE, Extent::Bytes(4608), &["^register_atfork$", "^cxa_at*exit", "^on_exit$", "^new_exitfn$"]),
    (C_STATE, Extent::All, &[
        "^strerror", "^strsignal$", "^perror$", "^dlerror", "^dlopen", "^dlsym", "^dlvsym", "^dlclose",
        "^cxa_thread_atexit", "^pthread_setspecific$", "^ttyname$", "^getmntent$", "^aio_", "^register_printf_",
        "^fcvt$", "^qfcvt$",
    ]),
    ("the Fortran runtime", Extent::All, &["^gfortran_*random_", "^gfortran_set_"]),
    // Units are closed at exit. A program that ends with `_exit` is left with the few that it was using.
    ("the Fortran runtime", Extent::Blocks(8), &["^gfortran_st_", "^gfortran_transfer_"]),
    (RUST, Extent::PerThread, &["^std::thread::*spawn_unchecked"]),
    (RUST, Extent::All, &[
        "^std::io::stdio::stdin", "^std::io::stdio::stdout", "^std::rt::init", "^std::rt::lang_start_internal",
        "^std::sys::*stack_overflow::", "^std::thread::current", "^std::sync::mpmc::context::Context*::new",
        "^std::sys::thread_local::destructors::",
    ]),
];

/// The rule for the blocks that a runtime allocates inside its function `name`, if it does not hand them over.
pub fn by_function(name: &str) -> Option<Rule> {
    let name = name.trim_start_matches('_');
    // The C library's names must not match part of a template's arguments.
    let is_named = |pattern: &&str| pattern.contains("::") == name.contains("::") && matches(pattern, name);
    RULES
        .iter()
        .find(|(.., patterns)| patterns.iter().any(is_named))
        .map(|&(what, extent, _)| Rule { what, extent })
}

/// Whether the C library's function `name` starts a thread.
pub fn starts_thread(name: &str) -> bool {
    matches!(name.trim_start_matches('_'), "pthread_create" | "pthread_create_2_1" | "dl_allocate_tls")
}

/// Whether the C library's function `name` allocates a `FILE`.
pub fn opens_stream(name: &str) -> bool {
    STREAM_OPENERS.iter().any(|opener| name.contains(opener))
}

/// Whether the C library's function `name` adds a node to a search tree. `setenv` has one for each value.
pub fn adds_tree_node(name: &str) -> bool {
    name.trim_start_matches('_') == "tsearch"
}

/// The part of `bytes`, which are in `blocks` blocks, that falls to `some` of those.
pub fn share(bytes: u64, some: u64, blocks: u64) -> u64 {
    if some >= blocks { bytes } else { (u128::from(bytes) * u128::from(some) / u128::from(blocks)) as u64 }
}

/// Whether a block shows that a call into a hidden function of the C library keeps all that it leaves.
///
/// `setenv`, `localtime` and `gettext` end in tail calls to hidden functions, so only debug symbols name them. So do
/// `opendir` and `vasprintf`, which hand their block over. Those leave just that block, from a `depth` of at most two
/// hidden functions; those that keep state also leave some deeper, or in an exported callee.
pub fn shows_state(depth: usize, is_in_exported_callee: bool) -> bool {
    depth > 2 || is_in_exported_callee
}

/// Whether `pattern` is part of `name`. As in LeakSanitizer, `*` is any text, `^` the start and `$` the end.
pub fn matches(pattern: &str, mut name: &str) -> bool {
    let (from_start, pattern) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (to_end, pattern) = pattern.strip_suffix('$').map_or((false, pattern), |rest| (true, rest));
    let mut parts = pattern.split('*').peekable();
    let mut is_anchored = from_start;
    while let Some(part) = parts.next() {
        if to_end && parts.peek().is_none() {
            return if is_anchored { name == part } else { name.ends_with(part) };
        }
        let rest =
            if is_anchored { name.strip_prefix(part) } else { name.split_once(part).map(|(_, rest)| rest) };
        let Some(rest) = rest else { return false };
        (name, is_anchored) = (rest, false);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_pattern_is_a_part_unless_it_is_anchored() {
        for pattern in
            ["cache", "^grid", "fill$", "^grid_cache_fill$", "grid*fill", "^g*l$", "*", "^*cache*$"]
        {
            assert!(matches(pattern, "grid_cache_fill"), "{pattern}");
        }
        for pattern in
            ["Cache", "^cache", "cache$", "^grid$", "fill*grid", "grid?cache", "^grid_cache*cache_fill$"]
        {
            assert!(!matches(pattern, "grid_cache_fill"), "{pattern}");
        }
    }
}
