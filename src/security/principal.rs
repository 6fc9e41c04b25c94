//! The name that ACLs and quotas know a client by, and how a certificate gives one.

use std::fmt;
use std::sync::Arc;

use regex_lite::Regex;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode};

const USER_PREFIX: &str = "User:";
/// The attributes that Java has a keyword for, by OID. It writes the others in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// A client's type and name, such as `User:alice`.
#[derive(Clone, PartialEq, Eq)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn new(user: &str) -> Self {
        Self(format!("{USER_PREFIX}{user}").into())
    }

    pub fn anonymous() -> Self {
        Self::new("ANONYMOUS")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name without its `User:`.
    pub fn user(&self) -> &str {
        &self.0[USER_PREFIX.len()..]
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Kafka's `ssl.principal.mapping.rules`. The first rule that matches a whole subject names its
/// user. `None` is the rule `DEFAULT`, which takes the subject as it is.
pub struct PrincipalMapper(Vec<Option<Rewrite>>);

/// A `RULE:pattern/replacement/`, and the change of case that follows it.
///
/// The pattern must match what it does in Java, or a client would get another principal: `\d`, `\w`,
/// `\s`, `\b` and `(?i)` know only ASCII, while `.` and `[^,]` take a whole character. `regex-lite`
/// behaves so. `regex-automata`, which bounds the patterns that clients send, can do either but not
/// both.
struct Rewrite {
    pattern: Regex,
    replacement: String,
    case: fn(&str) -> String,
}

impl PrincipalMapper {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected DEFAULT or RULE:pattern/replacement/, with L or U after it to change the case";
        let rule = r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)";
        let [rule, reference, escape] =
            [rule, r"\$(\d+)", r"\\(.)"].map(|text| Regex::new(text).expect("it is a constant"));
        let mut rules = Vec::new();
        while !text.trim().is_empty() {
            let found = rule.captures(text).ok_or(EXPECTED)?;
            text = &text[found[0].len()..];
            let Some(pattern) = found.get(1) else {
                rules.push(None);
                continue;
            };
            let pattern = format!("^(?:{})$", pattern.as_str());
            let pattern = Regex::new(&pattern).map_err(|error| error.to_string())?;
            // Java ends a group's number at its last digit, so `$1x` is written as `${1}x`.
            let replacement = reference.replace_all(&found[2], "$${$1}");
            let replacement = escape.replace_all(&replacement, "$1").into();
            let case = match &found[3] {
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => str::to_owned,
            };
            rules.push(Some(Rewrite { pattern, replacement, case }));
        }
        if rules.is_empty() { Err(EXPECTED.into()) } else { Ok(Self(rules)) }
    }

    /// The principal of a client that has shown this certificate, in DER. The error is for the log.
    pub fn of_certificate(&self, certificate: &[u8]) -> Result<Principal, String> {
        let subject = subject(certificate).ok_or("its certificate's subject cannot be read")?;
        let no_rule = || format!("none of ssl.principal.mapping.rules matches {subject:?}");
        self.of_subject(&subject).ok_or_else(no_rule)
    }

    pub(super) fn of_subject(&self, subject: &str) -> Option<Principal> {
        self.0.iter().find_map(|rule| {
            let Some(rule) = rule else { return Some(Principal::new(subject)) };
            let Rewrite { pattern, replacement, case } = rule;
            let user = pattern.is_match(subject).then(|| pattern.replace(subject, replacement))?;
            Some(Principal::new(&case(&user)))
        })
    }
}

/// The certificate's subject as Java writes it under RFC 2253, since ACLs that were made for Kafka
/// have that form.
pub(super) fn subject(certificate: &[u8]) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    let mut parts = Vec::new();
    for part in certificate.tbs_certificate().subject().iter_rdn() {
        parts.push(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Some(parts.join(","))
}

/// One `KEYWORD=value` of a subject.
fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let oid = attribute.oid.to_string();
    let Some((_, keyword)) = KEYWORDS.iter().find(|(known, _)| *known == oid) else {
        let hex = attribute.value.to_der().ok()?.into_iter().map(|byte| format!("{byte:02x}"));
        return Some(format!("{oid}=#{}", String::from_iter(hex)));
    };
    let written = attribute.to_string();
    let (_, value) = written.split_once('=')?;
    // Java escapes `=` and `#` anywhere. The library has already dealt with a leading `#`.
    let head = [r"\#", "#"].into_iter().find(|head| value.starts_with(head)).unwrap_or_default();
    let rest = value[head.len()..].replace('=', r"\=").replace('#', r"\#");
    Some(format!("{keyword}={head}{rest}"))
}
