//! The shorter spellings of a function's demangled name: those that reports show, and those that people type.

use std::borrow::Cow;

/// Template arguments up to this long are kept.
const MAX_ARGUMENT_BYTES: usize = 12;
const NOISE: [&str; 5] = ["(anonymous namespace)::", "__cxx11::", "__1::", "[abi:cxx11]", "{impl#0}::"];

/// Every spelling by which a person may ask for the function called `name`.
pub fn all(name: &str) -> [Cow<'_, str>; 4] {
    [name.into(), without_parameters(name).into(), shorten(name).into(), source_name(name).into()]
}

/// `name` without its last list of parameters.
pub fn without_parameters(name: &str) -> &str {
    let Some(close) = name.rfind(')').filter(|&close| !name[close..].contains([':', '>', '}'])) else {
        return name;
    };
    let mut depth = 0;
    let open = name[..=close].rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    open.filter(|&open| open > 0).map_or(name, |open| &name[..open])
}

/// `function` as its source calls it: without parameters, template arguments, ABI tags or a clone's suffix.
pub fn source_name(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    let (mut name, mut depth) = (String::new(), 0_u32);
    for (at, character) in function.char_indices() {
        match character {
            _ if depth == 0
                && name.ends_with("operator")
                && !character.is_alphanumeric()
                && character != '_' =>
            {
                // Its symbol may be a bracket, even the one that starts parameters.
                let parameters = function[at..].char_indices().skip(1).find(|&(_, next)| next == '(');
                return name + &function[at..parameters.map_or(function.len(), |(length, _)| at + length)];
            }
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            ' ' | '.' if depth == 0 => break,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    name
}

/// `name` without parameters, long template arguments or inline namespaces.
pub fn shorten(name: &str) -> String {
    // Python's brackets are whole parts of a name: `<module>`, `load.<locals>.<lambda>`.
    if !name.contains([':', '(']) && name.split('.').all(|part| part.rfind('<').is_none_or(|at| at == 0)) {
        return name.to_owned();
    }
    let name = NOISE.iter().fold(name.to_owned(), |name, noise| name.replace(noise, ""));
    let mut short = String::new();
    let mut rest = name.as_str();
    while let Some(open) = rest.find(['<', '(']) {
        short.push_str(&rest[..open]);
        rest = &rest[open..];
        if short.ends_with("operator") {
            let symbol = ["()", "<=>", "<<=", "<<", "<=", "<"]
                .into_iter()
                .find(|symbol| rest.starts_with(symbol))
                .unwrap_or("(");
            short.push_str(symbol);
            rest = &rest[symbol.len()..];
            continue;
        }
        let Some(close) = closing(rest) else { break };
        let inside = &rest[1..close];
        match rest.as_bytes()[0] {
            // Rust's `<Type as Trait>::method`.
            b'<' if short.is_empty() => short = shorten(inside.split(" as ").next().unwrap_or(inside)),
            b'<' if inside.len() <= MAX_ARGUMENT_BYTES => short.push_str(&rest[..=close]),
            b'<' => short.push_str("<…>"),
            _ => {}
        }
        rest = &rest[close + 1..];
        rest = [" const", " &&", " &"]
            .iter()
            .fold(rest, |rest, qualifier| rest.strip_prefix(qualifier).unwrap_or(rest));
    }
    short + rest
}

/// Where the bracket that starts `text` is closed.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut previous = b' ';
    text.bytes().position(|byte| {
        depth += match byte {
            b'<' | b'(' => 1,
            b'>' if previous == b'-' => 0,
            b'>' | b')' => -1,
            _ => 0,
        };
        previous = byte;
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_parameter_list_is_dropped() {
        for (name, bare) in [
            ("ns::f(int (*)(char)) const", "ns::f"),
            ("(anonymous namespace)::work(int)", "(anonymous namespace)::work"),
            ("A::operator()(int)", "A::operator()"),
            ("(anonymous namespace)::helper", "(anonymous namespace)::helper"),
            ("core::ptr::drop_in_place<(u8, u8)>", "core::ptr::drop_in_place<(u8, u8)>"),
            ("main", "main"),
        ] {
            assert_eq!(without_parameters(name), bare);
        }
    }

    #[test]
    fn a_function_goes_by_the_name_in_its_source() {
        for (function, name) in [
            ("parse.part.0", "parse"),
            ("geo::make<std::pair<int, char> >(int)", "geo::make"),
            ("geo::Grid<double>::title[abi:cxx11]() const", "geo::Grid::title"),
            ("geo::(anonymous namespace)::load(void (*)(int))", "geo::load"),
            ("Grid<int>::operator()(int) const", "Grid::operator()"),
            ("Grid<int>::operator<<(int)", "Grid::operator<<"),
            ("operators::apply<2>(int)", "operators::apply"),
        ] {
            assert_eq!(source_name(function), name);
        }
    }

    #[test]
    fn long_names_keep_what_tells_them_apart() {
        for (long, short) in [
            ("main", "main"),
            ("(anonymous namespace)::descend<2>((anonymous namespace)::Worker&, int)", "descend<2>"),
            ("std::vector<int, std::allocator<int> >::resize(unsigned long)", "std::vector<…>::resize"),
            (
                "std::__cxx11::basic_string<char, std::char_traits<char> >::size() const",
                "std::basic_string<…>::size",
            ),
            ("Matrix::operator()(int, int) const", "Matrix::operator()"),
            ("operator<<(std::ostream&, Grid const&)", "operator<<"),
            ("Ptr<Node>::operator->() const", "Ptr<Node>::operator->"),
            ("run(int)::{lambda(int)#1}::operator()(int) const", "run::{lambda#1}::operator()"),
            ("<alloc::vec::Vec<T> as core::clone::Clone>::clone", "alloc::vec::Vec<T>::clone"),
            ("core::ptr::drop_in_place<fn(u8) -> alloc::string::String>", "core::ptr::drop_in_place<…>"),
            ("broken<name", "broken<name"),
        ] {
            assert_eq!(shorten(long), short);
        }
    }
}
