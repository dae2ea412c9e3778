//! Finds which top-level modules of a crate import which others.
//!
//! It reads tokens, so it sees the bodies of macros and the code of every architecture and feature. A name that the
//! crate's root re-exports counts as its own module's. Modules under `#[cfg(test)]` are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Stands for the items that are in no module.
pub const ROOT: &str = "crate";
const ITEM_KEYWORDS: [&str; 9] = ["as", "const", "enum", "fn", "mod", "static", "struct", "trait", "type"];

/// For each module, those that it imports, with one name by which it does.
pub type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// What the tokens of a top-level module say, with those of the modules inside it.
#[derive(Default)]
struct Module {
    /// The first name after the root, in each path that leads through the root.
    from_root: BTreeSet<String>,
    /// Every identifier, apart from those in `mod` and `use` declarations of the root.
    mentioned: BTreeSet<String>,
    declared: BTreeSet<String>,
    macros_defined: BTreeSet<String>,
    macros_called: BTreeSet<String>,
}

#[derive(Default)]
pub struct Crate {
    modules: BTreeMap<String, Module>,
    /// The paths of the root's `use` declarations. The last segment is the name that one binds, or `*`.
    root_uses: Vec<Vec<String>>,
    /// The names that paths start with in the root's own items.
    root_needs: BTreeSet<String>,
    test_modules: Vec<Vec<String>>,
}

fn word(token: &TokenTree) -> String {
    if matches!(token, TokenTree::Group(_)) { String::new() } else { token.to_string() }
}

/// The paths that `tokens` start with: one, or several if there are braces.
fn paths(tokens: &[TokenTree]) -> Vec<Vec<String>> {
    match tokens {
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let inner: Vec<_> = group.stream().into_iter().collect();
            inner.split(|token| word(token) == ",").flat_map(paths).collect()
        }
        [first, one, two, rest @ ..] if word(one) + &word(two) == "::" => {
            paths(rest).into_iter().map(|path| [vec![word(first)], path].concat()).collect()
        }
        [first, keyword, alias, ..] if word(keyword) == "as" => vec![vec![word(first), word(alias)]],
        [first, ..] => vec![vec![word(first)]],
        [] => Vec::new(),
    }
}

impl Crate {
    /// Reads the crate whose files are in `src`.
    pub fn read(src: &Path) -> Self {
        let (mut files, mut pending) = (Vec::new(), vec![src.to_owned()]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension() == Some("rs".as_ref()) {
                let text = std::fs::read_to_string(&path).unwrap();
                files.push((path.strip_prefix(src).unwrap().to_owned(), text));
            }
        }
        Self::new(files)
    }

    /// The crate with these files, whose paths start in its `src`.
    pub fn new(files: impl IntoIterator<Item = (PathBuf, String)>) -> Self {
        let module_path = |file: PathBuf| -> Vec<String> {
            let parts = file.with_extension("");
            let parts = parts.iter().map(|part| part.to_str().unwrap().to_owned());
            parts
                .filter(|part| part != "mod" && !["lib.rs", "main.rs"].contains(&file.to_str().unwrap()))
                .collect()
        };
        let mut files: Vec<_> = files.into_iter().map(|(file, text)| (module_path(file), text)).collect();
        // A parent says which of its children are tests.
        files.sort();
        let mut found = Self::default();
        for (path, text) in files {
            if !found.test_modules.iter().any(|test| path.starts_with(test)) {
                found.scan(text.parse().unwrap(), &path);
            }
        }
        found
    }

    /// Takes in `tokens`, which are in the module with the path `here`.
    fn scan(&mut self, tokens: TokenStream, here: &[String]) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let words: Vec<_> = tokens.iter().map(word).collect();
        let at = |index: usize| words.get(index).map_or("", String::as_str);
        let top = here.first().map_or(ROOT, String::as_str).to_owned();
        let (mut index, mut is_test) = (0, false);
        while let Some(token) = tokens.get(index) {
            let module = self.modules.entry(top.clone()).or_default();
            let before = at(index.wrapping_sub(1));
            let is_continuation = before == ":" && at(index.wrapping_sub(2)) == ":";
            match (token, at(index)) {
                (TokenTree::Group(group), _) if before == "#" => {
                    is_test |= group.stream().to_string().replace(' ', "") == "cfg(test)";
                    self.scan(group.stream(), here);
                }
                (TokenTree::Group(group), _) => {
                    is_test &= group.delimiter() != Delimiter::Brace;
                    self.scan(group.stream(), here);
                }
                (_, ";") => is_test = false,
                (_, "mod") => {
                    let inner = [here, &[at(index + 1).to_owned()]].concat();
                    match (std::mem::take(&mut is_test), tokens.get(index + 2)) {
                        (true, _) => self.test_modules.push(inner),
                        (false, Some(TokenTree::Group(body))) => self.scan(body.stream(), &inner),
                        (false, _) => {}
                    }
                    index += 2;
                }
                (_, "use") if here.is_empty() => {
                    self.root_uses.extend(paths(&tokens[index + 1..]));
                    index += words[index..].iter().position(|word| word == ";").unwrap();
                    is_test = false;
                }
                (_, "crate" | "super") if at(index + 1) == ":" && !is_continuation => {
                    for path in paths(&tokens[index..]) {
                        let steps = path.iter().take_while(|segment| *segment == "super").count();
                        if steps == 0 || steps == here.len() {
                            module.from_root.extend(path.get(steps.max(1)).cloned());
                        }
                    }
                }
                (TokenTree::Ident(_), name) => {
                    module.mentioned.insert(name.to_owned());
                    // The root needs no `crate::` for its own modules, nor for the types that it has imported.
                    let starts_path =
                        at(index + 1) == ":" && at(index + 2) == ":" || name.starts_with(char::is_uppercase);
                    if here.is_empty() && starts_path && !is_continuation && !ITEM_KEYWORDS.contains(&before)
                    {
                        self.root_needs.insert(name.to_owned());
                    }
                    if ITEM_KEYWORDS.contains(&before) {
                        module.declared.insert(name.to_owned());
                    } else if name == "macro_rules" {
                        module.macros_defined.insert(at(index + 2).to_owned());
                    } else if at(index + 1) == "!"
                        && matches!(tokens.get(index + 2), Some(TokenTree::Group(_)))
                    {
                        module.macros_called.insert(name.to_owned());
                    }
                }
                _ => {}
            }
            index += 1;
        }
    }

    /// The modules in which the root's `name` may be defined. One that comes from another crate has none.
    fn homes<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        if self.modules.contains_key(name) {
            return vec![name];
        }
        let sources = |bound: &'a str| {
            let uses = self.root_uses.iter().filter(move |path| path.last().unwrap() == bound);
            uses.filter_map(|path| path.iter().find(|&segment| segment != "self" && segment != ROOT))
        };
        if let Some(source) = sources(name).next() {
            return Vec::from_iter(self.modules.contains_key(source).then_some(source.as_str()));
        }
        let globbed = |has: &dyn Fn(&Module) -> bool| -> Vec<_> {
            let all = sources("*").map(String::as_str).chain([ROOT]);
            all.filter(|&source| self.modules.get(source).is_some_and(has)).collect()
        };
        match globbed(&|module| module.declared.contains(name) && !module.from_root.contains(name)) {
            none if none.is_empty() && self.root_needs.contains(name) => none,
            // A macro has declared it, in a module that has it and does not import it.
            none if none.is_empty() => {
                globbed(&|module| module.mentioned.contains(name) && !module.from_root.contains(name))
            }
            declaring => declaring,
        }
    }

    /// The top-level modules in which `identifier` occurs.
    pub fn mentioning(&self, identifier: &str) -> Vec<&str> {
        let modules = self.modules.iter().filter(|(_, module)| module.mentioned.contains(identifier));
        modules.map(|(name, _)| name.as_str()).collect()
    }

    pub fn imports(&self) -> Imports {
        let of = |(name, module): (&String, &Module)| {
            assert!(!module.from_root.contains("*"), "`{name}` imports all of the root; name what it needs");
            let mut imported = BTreeMap::new();
            for item in module.from_root.iter().chain(self.root_needs.iter().filter(|_| name == ROOT)) {
                imported.extend(self.homes(item).into_iter().map(|home| (home.to_owned(), item.clone())));
            }
            for called in module.macros_called.difference(&module.macros_defined) {
                let homes = self.modules.iter().filter(|(_, other)| other.macros_defined.contains(called));
                imported.extend(homes.map(|(home, _)| (home.clone(), format!("{called}!"))));
            }
            imported.remove(name);
            (name.clone(), imported)
        };
        self.modules.iter().map(of).collect()
    }
}
