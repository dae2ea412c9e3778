//! The names and options that announce a credential.

/// A name that ends so, whatever its case and separators, is a credential's.
const ENDINGS: [&str; 30] = [
    "accesskey",
    "accountkey",
    "apikey",
    "appkey",
    "authkey",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "encryptionkey",
    "keypass",
    "licensekey",
    "masterauth",
    "masterkey",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "requirepass",
    "secret",
    "secretid",
    "secretkey",
    "secretkeybase",
    "secrets",
    "sessionkey",
    "signingkey",
    "sshpass",
    "storepass",
    "token",
];
/// These end ordinary words too, and so must be a whole word of the name.
const LAST_WORDS: [&str; 8] = ["auth", "dpass", "jwt", "pass", "pat", "psk", "pw", "pwd"];
/// Before `token`, these mean the tokens of a parser or a language model.
const TEXT_TOKENS: [&str; 14] =
    ["bos", "cls", "end", "eos", "eot", "mask", "max", "min", "pad", "per", "sep", "special", "stop", "unk"];
/// After a credential's name, these make a variable a fact about the credential.
const ATTRIBUTES: [&str; 12] =
    ["count", "dir", "file", "id", "len", "length", "limit", "name", "path", "size", "ttl", "url"];
/// An option that starts with one of these words takes no value.
const SWITCHES: [&str; 9] = ["ask", "disable", "enable", "no", "prompt", "show", "skip", "use", "without"];
/// In a URL's query, these are credentials too.
const SIGNATURES: [&str; 5] = ["code", "hmac", "key", "sig", "signature"];

/// The short option by which a program takes a password.
#[derive(Clone, Copy)]
pub(super) struct ShortOption {
    pub(super) letter: u8,
    /// Whether the password may be the next argument. Otherwise the option alone asks for it.
    pub(super) may_be_separate: bool,
}

impl ShortOption {
    /// The short option of the program or subcommand called `name`.
    pub(super) fn of_program(name: &[u8]) -> Option<Self> {
        let (letter, may_be_separate) = match name {
            b"mysql" | b"mysqladmin" | b"mysqlcheck" | b"mysqldump" | b"mysqlimport" | b"mysqlslap"
            | b"mariadb" | b"mariadb-admin" | b"mariadb-dump" | b"7z" | b"7za" | b"rar" | b"unrar" => {
                (b'p', false)
            }
            b"sshpass" | b"login" | b"mongo" | b"mongosh" | b"mongodump" | b"mongorestore" | b"cqlsh" => {
                (b'p', true)
            }
            b"redis-cli" | b"redis-benchmark" | b"valkey-cli" => (b'a', true),
            b"ldapadd" | b"ldapdelete" | b"ldapmodify" | b"ldapsearch" => (b'w', true),
            b"ipmitool" | b"sqlcmd" | b"mosquitto_pub" | b"mosquitto_sub" | b"unzip" | b"zip" => (b'P', true),
            _ => return None,
        };
        Some(Self { letter, may_be_separate })
    }
}

/// Whether `byte` can be part of the name of an option, a variable or a header.
pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || is_separator(&byte)
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b'-' | b'_' | b'.')
}

fn words(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.split(is_separator).filter(|word| !word.is_empty())
}

fn is_one_of(word: Option<&[u8]>, list: &[&str]) -> bool {
    word.is_some_and(|word| list.iter().any(|entry| word.eq_ignore_ascii_case(entry.as_bytes())))
}

/// Whether a value that is given to `name` with `=` or `:` is a credential.
pub(super) fn is_credential(name: &[u8]) -> bool {
    let unnumbered = &name[..name.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
    // A variable may have one more word, as in `DB_PASSWORD_PROD`.
    let is_variable =
        !name.iter().any(u8::is_ascii_lowercase) && !is_one_of(words(name).next_back(), &ATTRIBUTES);
    let stem = name.iter().rposition(|&byte| byte == b'_').filter(|_| is_variable);
    ends_as_credential(unnumbered) || stem.is_some_and(|end| ends_as_credential(&name[..end]))
}

fn ends_as_credential(name: &[u8]) -> bool {
    let ends_with = |ending: &&str| {
        let mut letters = name.iter().rev().filter(|byte| !is_separator(byte)).map(u8::to_ascii_lowercase);
        ending.bytes().rev().all(|byte| letters.next() == Some(byte))
    };
    let mut backwards = words(name).rev();
    let (last, second_last) = (backwards.next(), backwards.next());
    let is_text_token = is_one_of(last, &["token"]) && is_one_of(second_last, &TEXT_TOKENS);
    (ENDINGS.iter().any(ends_with) && !is_text_token)
        || is_one_of(last, &LAST_WORDS)
        || name.ends_with(b"_KEY")
}

/// Whether the word after `name` is a credential: it is such an option, or a setting's name in several words.
pub(super) fn takes_credential(name: &[u8]) -> bool {
    let is_setting = name.contains(&b'_') && name.iter().all(|byte| !byte.is_ascii_uppercase());
    (name.starts_with(b"-") || is_setting) && is_credential(name) && !is_one_of(words(name).next(), &SWITCHES)
}

/// Whether `name`, in a URL's query, is that of a signature or a key.
pub(super) fn is_signature(name: &[u8]) -> bool {
    is_one_of(words(name).next_back(), &SIGNATURES)
}

/// Whether `text` ends with the SQL words that a quoted password follows.
pub(super) fn is_sql_keyword(text: &[u8]) -> bool {
    [&b" password"[..], b" identified by"].iter().any(|keyword| {
        text.len().checked_sub(keyword.len()).is_some_and(|start| text[start..].eq_ignore_ascii_case(keyword))
    })
}

/// Whether `value` shows that `name` is an ordinary setting after all: a switch, an encoder's pass, a folder.
pub(super) fn is_setting(name: &[u8], value: &[u8]) -> bool {
    is_one_of(Some(value), &["false", "no", "none", "off", "on", "true", "yes"])
        || matches!(value, [b'0'..=b'9'])
        || (name == b"PWD" && value.starts_with(b"/"))
}
