//! The name that ACLs and quotas know a client by, and how a certificate gives one.

use std::fmt::{self, Write};
use std::sync::Arc;

use regex_lite::Regex;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode};

const TYPE: &str = "User:";
/// The attributes that Java has a word for. It writes the others in hexadecimal.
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

/// Such as `User:alice`.
#[derive(Clone, PartialEq, Eq)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn new(user: &str) -> Self {
        Self(format!("{TYPE}{user}").into())
    }

    pub fn anonymous() -> Self {
        Self::new("ANONYMOUS")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn user(&self) -> &str {
        &self.0[TYPE.len()..]
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Kafka's `ssl.principal.mapping.rules`. The first that matches a whole subject names its user.
pub struct Names(Vec<Option<Rewrite>>);

struct Rewrite {
    pattern: Regex,
    replacement: String,
    case: fn(&str) -> String,
}

impl Names {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected DEFAULT or RULE:pattern/replacement/, with L or U after it to change the case";
        let rule = r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)";
        let [rule, reference, escape] =
            [rule, r"\$(\d+)", r"\\(.)"].map(|it| Regex::new(it).expect("it is a constant"));
        let mut rules = Vec::new();
        while !text.trim().is_empty() {
            let found = rule.captures(text).ok_or(EXPECTED)?;
            text = &text[found[0].len()..];
            let Some(pattern) = found.get(1) else {
                rules.push(None);
                continue;
            };
            let pattern =
                Regex::new(&format!("^(?:{})$", pattern.as_str())).map_err(|it| it.to_string())?;
            // Java ends a group's number at its last digit.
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

    pub fn of_certificate(&self, certificate: &[u8]) -> Result<Principal, String> {
        let subject = subject(certificate).ok_or("its certificate's subject cannot be read")?;
        let no_rule = || format!("none of ssl.principal.mapping.rules matches {subject:?}");
        self.of_subject(&subject).ok_or_else(no_rule)
    }

    pub(super) fn of_subject(&self, subject: &str) -> Option<Principal> {
        let user = self.0.iter().find_map(|rule| {
            let Some(Rewrite { pattern, replacement, case }) = rule else {
                return Some(subject.into());
            };
            pattern.is_match(subject).then(|| case(&pattern.replace(subject, replacement)))
        });
        user.map(|it: String| Principal::new(&it))
    }
}

/// As Java writes it under RFC 2253, since ACLs that were made for Kafka have that form.
fn subject(certificate: &[u8]) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    let mut parts = Vec::new();
    for part in certificate.tbs_certificate().subject().iter_rdn() {
        parts.push(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let (oid, written) = (attribute.oid.to_string(), attribute.to_string());
    let keyword = KEYWORDS.iter().find(|it| it.0 == oid);
    match (keyword, written.split_once('=')?.1) {
        (Some((_, keyword)), value) => {
            // Java escapes these two anywhere. A leading # has been seen to.
            let (done, rest) = value.split_at(
                [r"\#", "#"].iter().find(|it| value.starts_with(**it)).map_or(0, |it| it.len()),
            );
            Some(format!("{keyword}={done}{}", rest.replace('=', r"\=").replace('#', r"\#")))
        }
        (None, _) => {
            attribute.value.to_der().ok()?.iter().try_fold(oid + "=#", |mut text, byte| {
                write!(text, "{byte:02x}").ok().map(|()| text)
            })
        }
    }
}
