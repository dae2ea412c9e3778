//! A text file, which can point at the line of anything that is wrong in it.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml::Spanned;

use crate::{Content, Table, nearest, size};

/// A TOML value, and where it stands.
pub type Value<'a> = Spanned<Content<'a>>;
/// A TOML key, and where it stands.
pub type Key<'a> = Spanned<Cow<'a, str>>;

/// What is wrong in a file, drawn with its line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

/// A file's name and text.
pub struct Document {
    name: String,
    text: String,
}

impl Document {
    /// The file called `name` that holds `bytes`.
    pub fn new(name: String, bytes: &[u8]) -> Self {
        // This obeys a byte-order mark. Any invalid byte is most likely in a comment, where it is harmless.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        Self { name, text: text.into_owned() }
    }

    /// Its text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The start of `span`, as `FILE:LINE`.
    pub fn file_and_line(&self, span: Range<usize>) -> String {
        format!("{}:{}", self.name, self.text[..span.start].matches('\n').count() + 1)
    }

    /// A mistake in `span`.
    pub fn mistake(&self, span: Range<usize>, message: impl Display) -> Mistake {
        let line =
            Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
        Mistake(
            Renderer::plain()
                .render(&[Level::ERROR.no_name().primary_title(message.to_string()).element(line)]),
        )
    }

    /// The mistake of a `key` that is none of `known`.
    pub fn unknown_key(&self, key: &Key, known: &[&str]) -> Mistake {
        let hint = match nearest(key.get_ref(), known) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("expected one of {}", known.join(", ")),
        };
        self.mistake(key.span(), format!("unknown key `{}`; {hint}", key.get_ref()))
    }

    /// Its text as TOML.
    pub fn toml(&self) -> Result<Table<'_>, Mistake> {
        Table::parse(&self.text).map(Spanned::into_inner).map_err(|error| {
            let (span, message) = (error.span().unwrap_or(0..0), error.message());
            let message = match self.unquoted_figure(span.start) {
                _ if message.contains("duplicate") => message.to_owned(),
                Some(figure) => (size(figure).err().filter(|_| figure.contains(','))).map_or_else(
                    || format!("in TOML, such values go in quotes: \"{figure}\""),
                    |error| error.to_string(),
                ),
                None => {
                    format!("{message}; in TOML, a size with a unit and a name with punctuation go in quotes")
                }
            };
            self.mistake(span, message)
        })
    }

    /// The value of the `KEY = VALUE` that `offset` is in, if it starts with a digit.
    fn unquoted_figure(&self, offset: usize) -> Option<&str> {
        let line_start = self.text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1);
        let value_start = line_start + self.text[line_start..offset].find('=')? + 1;
        let value = self.text[value_start..].split(['\n', '#']).next()?.trim();
        (value.starts_with(|c: char| c.is_ascii_digit()) && !value.contains(['"', '='])).then_some(value)
    }

    /// What `read` makes of a string, or of a number as it was written.
    pub fn scalar<T, E: Display>(
        &self,
        value: &Value,
        read: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, Mistake> {
        let read = match (value.get_ref(), whole_number(value.get_ref())) {
            (Content::String(text), _) => read(text),
            (_, Some(number)) => read(&number.to_string()),
            _ => read(&self.text[value.span()]),
        };
        read.map_err(|problem| self.mistake(value.span(), problem))
    }

    /// A string that is not empty.
    pub fn string<'v>(&self, value: &'v Value) -> Result<&'v str, Mistake> {
        let text = value.get_ref().as_str().filter(|text| !text.is_empty());
        text.ok_or_else(|| self.mistake(value.span(), "expected some text in quotes"))
    }

    /// A table's entries, in the order of the file.
    pub fn entries<'v, 'a>(
        &self,
        value: &'v Value<'a>,
    ) -> Result<Vec<(&'v Key<'a>, &'v Value<'a>)>, Mistake> {
        let table =
            value.get_ref().as_table().ok_or_else(|| self.mistake(value.span(), "expected a [table]"))?;
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        Ok(entries)
    }

    /// The items of a list, or the one value that stands in place of a list.
    pub fn items<'v, 'a>(value: &'v Value<'a>) -> &'v [Value<'a>] {
        match value.get_ref() {
            Content::Array(items) => items,
            _ => std::slice::from_ref(value),
        }
    }
}

/// A number from 0 up, in quotes or not.
pub fn whole_number(value: &Content) -> Option<u64> {
    match value {
        Content::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()).ok(),
        Content::String(text) => text.trim().parse().ok(),
        _ => None,
    }
}
