//! Works out qualified names from a source file, for the versions of Python whose code objects lack them.

use std::ops::Range;

use memline_runtimes::python::MODULE_CODE;

/// A `def` or a `class`.
struct Scope {
    qualified_name: String,
    is_class: bool,
    indentation: usize,
    /// From the line of its first decorator to that of the next statement outside it.
    lines: Range<u32>,
    /// The line at which its body begins, or 0 if the body is on the line of its header.
    body_line: u32,
}

impl Scope {
    fn inner_name(&self, name: &str) -> String {
        format!("{}.{}{name}", self.qualified_name, if self.is_class { "" } else { "<locals>." })
    }
}

/// The scopes of one file, in order.
pub(super) struct Scopes(Vec<Scope>);

impl Scopes {
    pub(super) fn of(source: &str) -> Self {
        let (mut scopes, mut open, mut decorated_from) = (Vec::<Scope>::new(), Vec::<usize>::new(), None);
        for (number, line) in statements(source.trim_start_matches('\u{feff}')) {
            let text = line.trim_start();
            let indentation = line.len() - text.len();
            while let Some(index) = open.pop_if(|&mut index| scopes[index].indentation >= indentation) {
                scopes[index].lines.end = number;
            }
            if let Some(scope) =
                open.last().map(|&index| &mut scopes[index]).filter(|scope| scope.body_line == 0)
            {
                scope.body_line = number;
            }
            let first = *decorated_from.get_or_insert(number);
            decorated_from = decorated_from.filter(|_| text.starts_with('@'));
            let mut words = text
                .split(|it: char| it.is_whitespace() || "(:".contains(it))
                .filter(|word| !["", "async"].contains(word));
            if let (Some(keyword @ ("def" | "class")), Some(name)) = (words.next(), words.next()) {
                let qualified_name =
                    open.last().map_or(name.to_owned(), |&outer| scopes[outer].inner_name(name));
                open.push(scopes.len());
                scopes.push(Scope {
                    qualified_name,
                    is_class: keyword == "class",
                    indentation,
                    lines: first..u32::MAX,
                    body_line: 0,
                });
            }
        }
        Self(scopes)
    }

    /// The qualified name of the code called `name` that runs `line`, if the source shows one.
    pub(super) fn qualify(&self, name: &str, line: u32) -> Option<String> {
        let earlier = &self.0[..self.0.partition_point(|scope| scope.lines.start <= line)];
        let mut around = earlier.iter().rev().filter(|scope| scope.lines.contains(&line));
        match name {
            MODULE_CODE => None,
            // A lambda or a comprehension in a header belongs to the scope outside.
            _ if name.starts_with('<') => {
                around.find(|scope| scope.body_line <= line).map(|scope| scope.inner_name(name))
            }
            _ => around
                .map(|scope| &scope.qualified_name)
                .find(|own| own.rsplit('.').next() == Some(name))
                .cloned(),
        }
    }
}

/// Each line at which a statement begins, with its number.
fn statements(source: &str) -> impl Iterator<Item = (u32, &str)> {
    let (mut depth, mut quote, mut is_continued) = (0u32, None::<&[u8]>, false);
    (1..).zip(source.lines()).filter(move |&(_, line)| {
        let is_first = depth == 0 && quote.is_none() && !std::mem::take(&mut is_continued);
        let mut rest = line.as_bytes();
        while let Some(&byte) = rest.first() {
            let quotes = [&b"\"\"\""[..], b"'''", b"\"", b"'"];
            let found =
                quotes.into_iter().find(|it| rest.starts_with(it) && quote.is_none_or(|open| open == *it));
            match (byte, quote, found) {
                (b'\\', ..) => is_continued = rest.len() == 1 && quote.is_none(),
                (_, _, Some(found)) => quote = quote.xor(Some(found)),
                (b'#', None, _) => break,
                (b'(' | b'[' | b'{', None, _) => depth += 1,
                (b')' | b']' | b'}', None, _) => depth = depth.saturating_sub(1),
                _ => {}
            }
            rest =
                rest.get(if byte == b'\\' { 2 } else { found.map_or(1, <[u8]>::len) }..).unwrap_or_default();
        }
        is_first && line.trim_start().chars().next().is_some_and(|first| first != '#')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_brackets_and_comments_end_no_scope() {
        let source = "class Model:\r
    @cached(lambda: 1)\r
    async def forward(self, x=')'):\r
        '''It's\r
def fake(): \\''' '''\r
# a comment (\r
        y = [\r
1 for _ in x]\r
        def inner(): return lambda: 2\r
        return y\r
def load():\r
    pass";
        let scopes = Scopes::of(source);
        for (name, line, qualified) in [
            ("Model", 2, Some("Model")),
            ("<lambda>", 2, Some("Model.<lambda>")),
            ("<listcomp>", 8, Some("Model.forward.<locals>.<listcomp>")),
            ("<lambda>", 9, Some("Model.forward.<locals>.inner.<locals>.<lambda>")),
            ("forward", 9, Some("Model.forward")),
            ("forward", 10, Some("Model.forward")),
            ("load", 12, Some("load")),
            ("fake", 5, None),
            ("<module>", 1, None),
        ] {
            assert_eq!(scopes.qualify(name, line).as_deref(), qualified, "{name} at {line}");
        }
    }
}
