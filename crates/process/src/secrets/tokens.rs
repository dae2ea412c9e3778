//! The credentials that are known by their own form.

/// Prefixes that begin nothing but a service's token.
const PREFIXES: [&str; 25] = [
    "AIza",
    "dckr_pat_",
    "dop_v1_",
    "ghp_",
    "gho_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "glrt-",
    "hvs.",
    "pypi-AgE",
    "rk_live_",
    "sk-ant-",
    "sk-proj-",
    "sk_live_",
    "sk_test_",
    "whsec_",
    "xapp-",
    "xoxa-",
    "xoxb-",
    "xoxp-",
    "xoxs-",
    "ya29.",
];
/// Prefixes that may begin a name too. A token goes on with a long run of letters and digits.
const SHORT_PREFIXES: [&str; 3] = ["hf_", "npm_", "sk-"];
const MIN_BODY_BYTES: usize = 20;
const AWS_KEY_ID_BYTES: usize = 20;

/// The length of the credential that `text` starts with. Its first `name_bytes` are a run of name bytes.
pub(super) fn length_at(text: &[u8], name_bytes: usize) -> Option<usize> {
    let word = &text[..name_bytes];
    if word == b"-----BEGIN" {
        let argument = text.split(|&byte| byte == 0).next()?;
        let is_private = argument.windows(11).take(32).any(|part| part == b"PRIVATE KEY");
        return is_private.then_some(argument.len());
    }
    (word.len() >= MIN_BODY_BYTES).then_some(())?;
    let body = |prefix: &&str| word.strip_prefix(prefix.as_bytes())?.get(..MIN_BODY_BYTES);
    let is_aws_key_id = word.len() == AWS_KEY_ID_BYTES
        && (word.starts_with(b"AKIA") || word.starts_with(b"ASIA"))
        && word.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
    // A JSON Web Token has three parts in Base64, and the first begins with `{"`.
    let is_web_token = word.starts_with(b"eyJ") && word.split(|&byte| byte == b'.').count() >= 3;
    let has_prefix = PREFIXES.iter().any(|prefix| body(prefix).is_some())
        || SHORT_PREFIXES.iter().filter_map(body).any(|body| body.iter().all(u8::is_ascii_alphanumeric));
    (is_aws_key_id || is_web_token || has_prefix).then_some(word.len())
}
