//! Masks what looks like a credential in a command line, before the line is stored anywhere.
//!
//! A credential is known by the name before it, by the short option of a well-known program, by its place in a URL,
//! or by its own form. One argument may hold a whole script, so all of these are also looked for inside arguments.

mod names;
mod tokens;

use core::ops::Range;

use self::names::{ShortOption, is_name_byte};

/// What stands in a credential's place.
pub const MASK: &[u8] = b"***";
/// How far an `@` is looked for, so that the time stays linear.
const MAX_USER_INFO_BYTES: usize = 512;
/// A URL's user name of this length is taken for a token.
const MIN_TOKEN_USER_BYTES: usize = 20;

/// Gives `sink` the pieces of `command`, whose arguments are separated by zero bytes, with [`MASK`] for each
/// credential. The result is at most twice as long, and has the same number of arguments.
pub fn mask(command: &[u8], mut sink: impl FnMut(&[u8])) {
    let mut scanner = Scanner { text: command, short_option: None, argument_start: 0, is_script: false };
    let program_end = scanner.skip(0, |byte| !ends_word(byte));
    let (mut copied, mut at) = (0, 0);
    while at < command.len() {
        let name_end = scanner.skip(at, is_name_byte);
        if name_end == at {
            scanner.pass(at);
            at += 1;
            continue;
        }
        // The first word names the program. A title may follow it in the same argument.
        match scanner.secret_at(at..name_end).filter(|secret| !secret.is_empty() && at >= program_end) {
            Some(secret) => {
                sink(&command[copied..secret.start]);
                sink(MASK);
                (at..secret.start).for_each(|at| scanner.pass(at));
                (copied, at) = (secret.end, secret.end);
            }
            None => at = name_end,
        }
    }
    sink(&command[copied..]);
}

struct Scanner<'a> {
    text: &'a [u8],
    /// How the program that was named last takes a password.
    short_option: Option<ShortOption>,
    argument_start: usize,
    /// Whether this argument follows an option such as `-c`.
    is_script: bool,
}

impl Scanner<'_> {
    /// The byte at `at`, or 0 past the end.
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    fn before(&self, at: usize) -> u8 {
        at.checked_sub(1).map_or(0, |at| self.byte(at))
    }

    fn rest(&self, at: usize) -> &[u8] {
        self.text.get(at..).unwrap_or_default()
    }

    /// The end of the run of `wanted` bytes from `at`, within one argument.
    fn skip(&self, at: usize, wanted: impl Fn(u8) -> bool) -> usize {
        at + self.rest(at).iter().take_while(|&&byte| byte != 0 && wanted(byte)).count()
    }

    /// Moves over the byte at `at`, which is no part of a credential.
    fn pass(&mut self, at: usize) {
        match self.byte(at) {
            0 => {
                let previous = &self.text[self.argument_start..at];
                self.is_script =
                    matches!(previous, [b'-', b'c'] | [b'-', b'a'..=b'z', .., b'c'] if previous.len() <= 5);
                self.argument_start = at + 1;
            }
            b';' | b'|' | b'&' | b'\n' if self.is_script => self.short_option = None,
            _ => {}
        }
    }

    /// The credential that `name`, a run of name bytes, is or announces.
    fn secret_at(&mut self, name: Range<usize>) -> Option<Range<usize>> {
        if let Some(length) = tokens::length_at(self.rest(name.start), name.len()) {
            return Some(name.start..name.start + length);
        }
        let word = &self.text[name.clone()];
        if ends_word(self.byte(name.end))
            && let Some(option) = ShortOption::of_program(word)
        {
            self.short_option = Some(option);
            return None;
        }
        self.after_short_option(&name)
            .or_else(|| self.after_user_option(&name))
            .or_else(|| self.after_name(&name))
            .or_else(|| self.in_user_info(&name))
            .or_else(|| self.in_webhook(&name))
    }

    /// The path of a webhook's URL, which is all that it takes to post to it.
    fn in_webhook(&self, name: &Range<usize>) -> Option<Range<usize>> {
        const STARTS: [&[u8]; 2] = [b"hooks.slack.com/services/", b"discord.com/api/webhooks/"];
        let start = name.start + STARTS.iter().find(|start| self.rest(name.start).starts_with(start))?.len();
        Some(start..self.skip(start, |byte| is_name_byte(byte) || byte == b'/'))
    }

    /// `-pSECRET` or `-a SECRET`, for the few programs that take those.
    fn after_short_option(&mut self, name: &Range<usize>) -> Option<Range<usize>> {
        let ShortOption { letter, may_be_separate } = self.short_option?;
        (ends_word(self.before(name.start)) && self.rest(name.start).starts_with(&[b'-', letter]))
            .then_some(())?;
        self.short_option = None;
        match ends_word(self.byte(name.start + 2)) {
            true => self.next_word(name.start + 2).filter(|_| may_be_separate),
            false => Some(self.value(name.start, name.start + 2)),
        }
    }

    /// `-u user:password`, and Samba's `-U user%password`.
    fn after_user_option(&self, name: &Range<usize>) -> Option<Range<usize>> {
        let value = match (&self.text[name.clone()], self.byte(name.end)) {
            (b"--user" | b"--proxy-user", b'=') | ([b'-', b'u' | b'U', _, ..], b':' | b'%') => {
                self.value(name.start, name.end + usize::from(self.byte(name.end) == b'='))
            }
            (b"--user" | b"--proxy-user" | b"-U", _) => self.next_word(name.end)?,
            // curl's options are often run together.
            ([b'-', letters @ .., b'u'], _) if letters.len() <= 4 => self.next_word(name.end)?,
            _ => return None,
        };
        let text = &self.text[value.clone()];
        let password = value.start + text.iter().position(|byte| b":%".contains(byte))? + 1;
        // Containers take a user's and a group's number so.
        let is_numbers = text.iter().all(|&byte| byte.is_ascii_digit() || byte == b':');
        (!is_numbers && !self.rest(password).starts_with(b"//")).then_some(password..value.end)
    }

    /// `NAME=value`, `Name: value`, `"name": "value"`, `--name value` and `Bearer value`.
    fn after_name(&self, name: &Range<usize>) -> Option<Range<usize>> {
        let word = &self.text[name.clone()];
        let is_quoted = self.text.get(name.end).is_some_and(|byte| b"'\"\\".contains(byte));
        let closed = if is_quoted { self.skip(name.end, |byte| b"'\"\\".contains(&byte)) } else { name.end };
        let separator = self.skip(closed, |byte| byte == b' ');
        let value = match self.rest(separator) {
            [b'=', b'=', ..] | [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
            [b'=' | b':', ..] if b"?&".contains(&self.before(name.start)) && names::is_signature(word) => {
                return Some(self.value(name.start, separator + 1));
            }
            [b'=' | b':', ..] if names::is_credential(word) => {
                let is_tight = self.byte(separator) == b'=' && separator == name.end;
                let start = self.skip(separator + 1, |byte| byte == b' ' && !is_tight);
                self.value(if is_quoted { start } else { name.start }, start)
            }
            _ if word.eq_ignore_ascii_case(b"bearer") && separator > name.end => self.next_word(name.end)?,
            // SQL has `PASSWORD 'x'` and `IDENTIFIED BY 'x'`.
            [b'\'', ..] if names::is_sql_keyword(&self.text[..name.end]) && separator > name.end => {
                self.next_word(name.end)?
            }
            _ if ends_word(self.before(name.start)) && names::takes_credential(word) => {
                self.next_word(name.end).filter(|value| !self.rest(value.start).starts_with(b"--"))?
            }
            _ => return None,
        };
        (!names::is_setting(word, &self.text[value.clone()])).then_some(value)
    }

    /// `scheme://user:password@host`, and the same without a scheme.
    fn in_user_info(&self, name: &Range<usize>) -> Option<Range<usize>> {
        (self.byte(name.end) == b':').then_some(())?;
        let has_scheme = self.rest(name.end).starts_with(b"://");
        let start = if has_scheme { name.end + 3 } else { name.start };
        let length =
            self.rest(start).iter().take(MAX_USER_INFO_BYTES).take_while(|&&byte| !ends_word(byte)).count();
        let rest = &self.rest(start)[..length];
        let authority = rest.split(|&byte| byte == b'/').next()?;
        let colon = authority.iter().position(|&byte| byte == b':');
        // A password may have a slash that should have been escaped. A port before a path has only digits.
        let is_port =
            |colon: usize| authority[colon + 1..].iter().all(u8::is_ascii_digit) || authority[0] == b'[';
        let goes_on = has_scheme && !authority.contains(&b'@') && colon.is_some_and(|colon| !is_port(colon));
        let at = if goes_on { rest } else { authority }.iter().rposition(|&byte| byte == b'@')?;
        // A container image has `name:tag@sha256:digest`.
        (has_scheme || !rest[at..].starts_with(b"@sha")).then_some(())?;
        let user_bytes = colon.unwrap_or(at).min(at);
        let skipped = if user_bytes >= MIN_TOKEN_USER_BYTES { 0 } else { user_bytes + 1 };
        (skipped < at).then_some(start + skipped..start + at)
    }

    /// The argument or the script's word that follows the one which ends at `end`.
    fn next_word(&self, end: usize) -> Option<Range<usize>> {
        match self.text.get(end)? {
            0 => Some(end + 1..self.skip(end + 1, |_| true)),
            b' ' | b'\t' => {
                let start = self.skip(end, |byte| byte.is_ascii_whitespace() || byte == b'\\');
                Some(self.value(start, start))
            }
            _ => None,
        }
    }

    /// The value that begins at `start`, in a word or a setting that begins at `word_start`.
    fn value(&self, word_start: usize, start: usize) -> Range<usize> {
        let opener = self.before(word_start);
        if word_start == self.argument_start && !self.is_script {
            return start..self.skip(start, |_| true);
        }
        let is_header = self.rest(word_start)[..start - word_start].contains(&b':');
        let is_enclosed = word_start != start && b"'\"".contains(&opener);
        let ends = |byte: u8| match opener {
            b'?' | b'&' if byte == b'&' => true,
            _ if is_enclosed => false,
            _ if is_header && !self.is_script => byte == b'\n',
            _ => byte.is_ascii_whitespace() || (self.is_script && b";|&".contains(&byte)),
        };
        let (mut end, mut quote) = (start, None);
        loop {
            match (self.byte(end), quote) {
                (0, _) => break,
                (b'\\', _) if self.byte(end + 1) != 0 => end += 1,
                (byte, Some(open)) if byte == open => {
                    quote = None;
                    // JSON goes on with no space.
                    if b",}".contains(&self.byte(end + 1)) {
                        return start..end + 1;
                    }
                }
                (byte, None) if (is_enclosed && byte == opener) || ends(byte) => break,
                // A quote that only closes what began before the name.
                (b'\'' | b'"', None) if end > start && ends_word(self.byte(end + 1)) => break,
                (byte @ (b'\'' | b'"'), None) if !is_enclosed => quote = Some(byte),
                _ => {}
            }
            end += 1;
        }
        start..end
    }
}

fn ends_word(byte: u8) -> bool {
    byte == 0 || byte.is_ascii_whitespace()
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::string::String;
    use std::vec::Vec;

    fn masked_bytes(command: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        mask(command, |piece| bytes.extend_from_slice(piece));
        bytes
    }

    /// In `marked`, `¦` separates arguments, and each credential is between `«` and `»`.
    #[track_caller]
    fn check(marked: &str) {
        let given = marked.replace(['«', '»'], "").replace('¦', "\0");
        let wanted: String = marked
            .split(['«', '»'])
            .enumerate()
            .map(|(index, piece)| if index % 2 == 0 { piece } else { "***" })
            .collect();
        assert_eq!(String::from_utf8(masked_bytes(given.as_bytes())).unwrap().replace('\0', "¦"), wanted);
    }

    #[test]
    fn a_value_is_masked_by_its_name() {
        check("x¦--password¦«a b»¦--api-token=«c&d e»¦-apiKey¦«f»¦input.dat");
        check("env¦DB_SECRET=«x y»¦PGPASSWORD=«z»¦STRIPE_KEY=«k»¦MYSQL_PWD=«p»¦PWD=/src¦x");
        check("java¦-Djavax.net.ssl.keyStorePassword=«p»¦--env=TOKEN=«a&b»¦-passin¦pass:«p»");
        check("aws¦configure¦set¦aws_secret_access_key¦«a/b+c»");
        check(r#"curl¦-H¦Authorization: «Basic dTpw»¦-d¦{"user":"u","password":«"p q"»,"n":1}"#);
        check("curl¦--header=X-Api-Key: «k»¦--oauth2-bearer¦«t»");
        check("psql¦host=h password=«p» user=u¦-c¦ALTER USER u PASSWORD «'p q'»;");
    }

    #[test]
    fn a_short_option_is_masked_for_the_programs_that_take_a_password_by_it() {
        check("/usr/bin/mysqldump¦-uroot¦-p«a b»¦shop");
        check("mysql¦-p¦shop");
        check("sudo¦sshpass¦-p¦«p»¦ssh¦-p¦22¦host");
        check("docker¦login¦-u¦me¦-p¦«p»");
        check("redis-cli¦-p¦6379¦-a¦«p»");
        check("curl¦-u¦me:«p:q»¦-sSu¦me:«p»¦--user=me:«p»¦-ume:«p»");
    }

    #[test]
    fn a_url_loses_its_password_and_signature() {
        check("x¦https://user:«p@ss»@localhost/a@b¦--db=postgres://u:«a/b»@h:5432/db¦redis://:«p»@h");
        check("x¦https://«0123456789abcdef0123456789»@h/r¦root:«p»@tcp(h)/db");
        check("x¦https://h/f?X-Amz-Signature=«ab»&n=1&sig=«c%2F»&access_token=«d»");
    }

    #[test]
    fn a_token_is_masked_by_its_form() {
        let body = "aB3".repeat(12);
        for prefix in ["ghp_", "glpat-", "xoxb-", "sk-", "sk-ant-", "hf_", "AIza"] {
            check(&std::format!("x¦«{prefix}{body}»¦--with=«{prefix}{body}»,more"));
        }
        check(&std::format!("x¦«AKIA{}»¦«eyJ{body}.eyJ{body}.{body}»", "A2".repeat(8)));
        check(&std::format!("x¦«-----BEGIN RSA PRIVATE KEY-----\n{body}\n»¦more"));
    }

    #[test]
    fn a_script_loses_only_its_credentials() {
        check("sh¦-c¦TOKEN=«a» ./x --password «'b c'» in; mysql -p«d» && mkdir -p out");
        check(r#"bash¦-ec¦curl -H "Authorization: «Bearer a»" -u me:«b» 'https://h/?key=«c»' | wc"#);
        check(r#"ssh¦host¦export API_KEY=«"a b"» && run --secret «c\ d» x"#);
        check("python3¦-c¦password = «'a b'»; print(1)");
    }

    #[test]
    fn a_title_a_qualified_name_and_a_webhook_hide_nothing() {
        check("worker --password=«a» db://u:«b»@h¦in");
        check(
            "env¦DB_PASSWORD_PROD=«a»¦API_KEY2=«b»¦--password1=«c»¦--jwt=«d»¦-Dpass=«e»¦TOKEN_FILE=t¦MAX_TOKEN_LEN=90",
        );
        check("curl¦https://hooks.slack.com/services/«T0/B0/xyz»");
    }

    #[test]
    fn ordinary_arguments_stay() {
        check("llm¦--max-tokens¦100¦--tokenizer¦gpt2¦--eos-token¦</s>¦--pad_token=x¦--keys¦a¦--key¦2");
        check(
            "x¦--password-file¦p.txt¦--no-password¦db¦--token¦--verbose¦--auth=none¦-pass¦1¦secret¦token.txt",
        );
        check("docker¦run¦-u¦1000:1000¦-p¦80:80¦debian:12@sha256:ab¦hf_model_checkpoint_2024_final¦sk-learn");
        check("x¦ssh://git@h/r¦http://h:80/a@b¦git@h:r¦a::token::b¦--bypass¦x¦--author¦me¦-u¦http://h");
        check("/opt/token=3/x¦-pthread¦TOKEN=");
    }

    #[test]
    fn any_text_keeps_its_arguments_and_at_most_doubles() {
        let pieces = [
            "\0", "-c", "-u", "-p", "mysql", "pw", "--token", "=", ":", "//", "@", "'", "\"", "\\", " ", "?",
            "a",
        ];
        let mut state = 1u64;
        for _ in 0..200_000 {
            let mut command = Vec::from(*b"x\0");
            for _ in 0..9 {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                command.extend(pieces[(state >> 33) as usize % pieces.len()].bytes());
            }
            let (masked, arguments) =
                (masked_bytes(&command), |bytes: &[u8]| bytes.split(|&byte| byte == 0).count());
            assert!(
                masked.len() <= 2 * command.len() && arguments(&masked) == arguments(&command),
                "{command:?}"
            );
        }
    }
}
