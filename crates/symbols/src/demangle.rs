//! Turns linker names from C++, Rust, Fortran and C into the names that their authors would recognise.

use cpp_demangle::{DemangleOptions, ParseOptions};

/// What GCC and LLVM append to a function that they specialise, split or make unique.
const CLONE_MARKS: &[&str] = &[
    "__uniq",
    "clone",
    "cold",
    "constprop",
    "isra",
    "llvm",
    "localalias",
    "lto_priv",
    "part",
    "specialized",
];

/// The default limits reject real names from template-heavy code.
const CPP_RECURSION_LIMIT: u32 = 256;
/// At so many places, a name that does not decode is tried cut short.
const MAX_CUTS: usize = 32;

/// A name's language. Fortran's decorations are also valid C names, so undoing them depends on the language.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    /// DWARF says that the unit is Fortran.
    Fortran,
    /// DWARF gives another language.
    Other,
    /// There is only a symbol to go by.
    #[default]
    Unknown,
}

/// The name to show for `raw`, mangled or not.
pub fn readable(raw: &str, language: Language) -> String {
    qualified(raw, language).unwrap_or_else(|| {
        let name = without_clone_suffixes(raw);
        // glibc calls its own exported functions through aliases with this prefix.
        let name = name.strip_prefix("__GI_").unwrap_or(name);
        match name.strip_suffix('_') {
            Some(stem) if language == Language::Fortran && !stem.is_empty() && !stem.ends_with('_') => stem,
            _ => name,
        }
        .to_owned()
    })
}

/// Decodes a name that carries its scope; `None` for a plain name or one that does not decode.
pub(crate) fn qualified(raw: &str, language: Language) -> Option<String> {
    let name = without_clone_suffixes(raw);
    if name.starts_with("_Z") || name.starts_with("_R") {
        // Rust goes first because its legacy names are valid C++ names, in which the hash would show.
        rust(name).or_else(|| cpp(name))
    } else {
        fortran_module_procedure(name, language)
    }
}

/// `name` without the suffixes of a clone, such as `.part.0` and `.cold`.
pub fn without_clone_suffixes(mut name: &str) -> &str {
    while let Some((stem, suffix)) = name.rsplit_once('.')
        && !stem.is_empty()
    {
        let is_number = !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit());
        if !(is_number || CLONE_MARKS.contains(&suffix) || stem.ends_with(".llvm")) {
            break;
        }
        name = stem;
    }
    name
}

fn rust(name: &str) -> Option<String> {
    rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}"))
}

fn cpp(name: &str) -> Option<String> {
    let demangle = |name: &str| cpp_with(name, DemangleOptions::new().no_return_type());
    demangle(name).or_else(|| without_constraints(name, demangle))
}

/// What can be read of a `name` that has the constraints or the declared parameters of a template, as Clang's have since 18.
///
/// Later parts of a name refer to earlier ones by number, so no part can be left out of its middle. A trailing `requires`, which
/// begins with `Q`, is cut off. Otherwise the name is cut before its template arguments, which begin with `I`.
fn without_constraints(name: &str, demangle: impl Fn(&str) -> Option<String>) -> Option<String> {
    let cuts =
        |name, letter| Vec::from_iter(str::match_indices(name, letter).map(|(at, _)| at).take(MAX_CUTS));
    let is_function = |text: &String| text.contains(')') && !text.ends_with('>');
    cuts(name, 'Q').into_iter().find_map(|at| demangle(&name[..at]).filter(is_function)).or_else(|| {
        // Each further `Z` opens a function that the entity is local to.
        let (scope, is_local) = (name.strip_prefix("_Z")?.trim_start_matches('Z'), name.starts_with("_ZZ"));
        let end = if scope.starts_with('N') { "E" } else { "" };
        let bare = |at: usize| {
            let function = demangle(&format!("_Z{}{end}v", &scope[..at]))?;
            Some(function.trim_end_matches(" const").strip_suffix("()")?.to_owned())
        };
        let bare = cuts(scope, 'I').into_iter().rev().find_map(bare)?;
        Some(if is_local { format!("{bare}<...>(...)::{{local}}(...)") } else { format!("{bare}<...>(...)") })
    })
}

/// The return type that other tools write before `shown`, the name of `raw`. Only a template's name has one.
pub(crate) fn return_type(raw: &str, shown: &str) -> Option<String> {
    let is_template = raw.starts_with("_Z") && shown.contains(">(");
    let whole = is_template.then(|| cpp_with(without_clone_suffixes(raw), DemangleOptions::new()))??;
    Some(whole.strip_suffix(shown)?.trim_end().to_owned()).filter(|text| !text.is_empty())
}

fn cpp_with(name: &str, print: DemangleOptions) -> Option<String> {
    let parse = ParseOptions::default().recursion_limit(CPP_RECURSION_LIMIT);
    let print = print.recursion_limit(CPP_RECURSION_LIMIT);
    cpp_demangle::Symbol::new_with_options(name, &parse).ok()?.demangle_with_options(&print).ok()
}

fn fortran_module_procedure(name: &str, language: Language) -> Option<String> {
    // Fortran compilers fold names to lower case, so gfortran's capitals cannot be part of one.
    let gfortran = || name.strip_prefix("__")?.split_once("_MOD_");
    let intel = || name.strip_suffix('_').filter(|_| language != Language::Other)?.split_once("_mp_");
    let (module, procedure) = gfortran().or_else(intel)?;
    (module.starts_with(|first: char| first.is_ascii_lowercase()) && !procedure.is_empty())
        .then(|| format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_clangs_constraints_keeps_its_scope() {
        for (raw, wanted) in [
            ("_Z6globalITkSt8integraliEvT_", "global"),
            ("_ZN3app3BoxIiE3putEiQsr3stdE8integralIT_E", "app::Box<int>::put"),
            ("_ZN3app3BoxIiEC2ITkSt14convertible_toIiEiEET_", "app::Box<int>::Box"),
            (
                "_ZN3app3oldIiTnNSt9enable_ifIXsr3stdE13is_integral_vIT_EEiE4typeELi0EEEvS2_RKSt6vectorIS2_SaIS2_EE",
                "app::old",
            ),
            ("_ZN3app4growITkSt8integraliEEvT_", "app::grow"),
            ("_ZN3app4needIiQgtstT_Li1EEEvS1_RSt6vectorIiSaIiEE", "app::need"),
            ("_ZN3app5valueITnDaLi3EEEvv", "app::value"),
            ("_ZN3app8trailingIiEEvT_Qsr3stdE8integralIS1_E", "app::trailing"),
            ("_ZZN3app4growITkSt8integraliEEvT_ENKUlvE_clEv", "app::grow"),
        ] {
            let name = readable(raw, Language::Other);
            assert!(name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with(['<', '('])), "{name}");
        }
    }
}
