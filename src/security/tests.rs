//! SASL, the mapping of principals, ACLs and quotas.

use std::num::NonZero;
use std::time::Duration;

use base64::prelude::*;
use proptest::prelude::*;
use proptest::sample::select;

use super::acl::*;
use super::quota::*;
use super::sasl::SaslError;
use super::sasl::client::ScramClient;
use super::sasl::server::{PlainMessage, ScramServer};
use super::scram::SaltedPassword;
use super::*;
use crate::base::config::{AuthorizerConfig, SaslCredentials, SaslMechanism, ScramHash};

fn with_user(name: &str, salted: &SaltedPassword) -> SecurityState {
    let mut state = SecurityState::default();
    state.apply(SecurityRecord::DecoyKey([7; 32]));
    state.apply(SecurityRecord::User { name: name.into(), credentials: vec![salted.credential()] });
    state
}

fn log_in(
    state: &SecurityState,
    user: &str,
    password: &str,
    hash: ScramHash,
) -> Result<String, SaslError> {
    let login = SaslCredentials {
        mechanism: SaslMechanism::Scram(hash),
        user: user.into(),
        password: password.into(),
    };
    let client = ScramClient::new(&login, hash, sasl::new_nonce());
    let (server, challenge) =
        ScramServer::new(client.client_first().as_bytes(), hash, &state.users, &sasl::new_nonce())?;
    let (proof, expected) = client.client_final(challenge.as_bytes()).unwrap();
    let (user, signature) = server.verify(proof.as_bytes())?;
    assert_eq!(signature, expected);
    Ok(user)
}

#[test]
fn scram_gives_the_figures_of_rfc_7677() {
    let theirs = "rOprNGfwEbeRWgbNEkqO";
    let ours = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
    let state = with_user("user", &SaltedPassword::new(b"pencil", ScramHash::Sha256, salt, 4096));
    let answer = |nonce: &str, last: &str| {
        let first = format!("n,,n=user,r={theirs}");
        let (server, _) =
            ScramServer::new(first.as_bytes(), ScramHash::Sha256, &state.users, nonce)?;
        server.verify(last.as_bytes())
    };
    let last = format!("c=biws,r={theirs}{ours},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
    let signature = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
    assert_eq!(answer(ours, &last), Ok(("user".into(), signature.into())));
    assert_eq!(answer("a replay", &last), Err(SaslError::Malformed));
    assert_eq!(answer(ours, &last.replace("biws", "eSws")), Err(SaslError::Malformed));
}

#[test]
fn only_the_right_password_lets_a_user_in_and_only_as_itself() {
    let state = with_user(
        "a=2C,b",
        &SaltedPassword::with_new_salt("pä ss".as_bytes(), ScramHash::Sha512, 4096),
    );
    let wrong = || Err(SaslError::WrongPassword("a=2C,b".into()));
    assert_eq!(log_in(&state, "a=2C,b", "pä ss", ScramHash::Sha512), Ok("a=2C,b".into()));
    assert_eq!(log_in(&state, "a=2C,b", "pä s", ScramHash::Sha512), wrong());
    assert_eq!(log_in(&state, "a=2C,b", "pä ss", ScramHash::Sha256), Err(SaslError::UnknownUser));
    let plain = |message: &str| PlainMessage::parse(message.as_bytes(), &state.users)?.verify();
    assert_eq!(plain("\0a=2C,b\0pä ss"), Ok("a=2C,b".into()));
    assert_eq!(plain("\0a=2C,b\0pä"), wrong());
    assert_eq!(plain("\0c\0pä ss"), Err(SaslError::UnknownUser));
    assert_eq!(plain("admin\0a=2C,b\0pä ss"), Err(SaslError::Impersonation));
    assert_eq!(plain("\0a=2C,b\0pä ss\0"), Err(SaslError::Malformed));
}

#[test]
fn an_unknown_user_gets_a_salt_of_its_own_that_looks_real_and_stays() {
    let state = with_user("real", &SaltedPassword::with_new_salt(b"p", ScramHash::Sha256, 8192));
    let mut reloaded = SecurityState::default();
    state.records().for_each(|record| reloaded.apply(record));
    let shown = |state: &SecurityState, name| {
        state.users.credential_or_decoy(name, Some(ScramHash::Sha256)).0
    };
    assert_eq!(shown(&state, "a"), shown(&reloaded, "a"));
    assert_eq!(state.users.credential_or_decoy("a", Some(ScramHash::Sha512)).0.iterations, 8192);
    assert_ne!(shown(&state, "a").salt, shown(&state, "b").salt);
    for credential in ["a", "real"].map(|name| shown(&state, name)) {
        assert!(credential.salt.iter().all(u8::is_ascii_alphanumeric));
        assert!((18..=26).contains(&credential.salt.len()));
        assert_eq!(credential.iterations, 8192);
    }
}

fn mapped(rules: &str, subject: &str) -> Option<String> {
    Some(PrincipalMapper::parse(rules).unwrap().of_subject(subject)?.user().into())
}

#[test]
fn mapping_rules_rewrite_the_first_subject_that_they_match_whole() {
    let rules = r"RULE:^CN=(.*?),OU=Staff.*$/$1x/, RULE:CN=([^,]*),O=(a\/b)/$1@$2/U";
    assert_eq!(mapped(rules, "CN=ann,OU=Staff,O=a/b").unwrap(), "annx");
    assert_eq!(mapped(rules, "CN=ann,O=a/b").unwrap(), "ANN@A/B");
    assert_eq!(mapped(rules, "CN=ann,O=a/b,C=NO"), None);
    assert_eq!(mapped(&format!("{rules},DEFAULT"), "CN=ann").unwrap(), "CN=ann");
    let malformed = ["", "RULE:a/b", "RULE:(/b/", "DEFAULT DEFAULT"];
    assert!(malformed.iter().all(|rules| PrincipalMapper::parse(rules).is_err()));
}

#[test]
fn in_a_rule_a_dot_takes_a_whole_character_and_only_ascii_has_classes_and_case() {
    let groups = |pattern, subject| mapped(&format!("RULE:{pattern}/$1|$2/"), subject).unwrap();
    assert_eq!(groups("(.{2})(.{2}).{2}", "Jürgen"), "Jü|rg");
    assert_eq!(groups(r"(\w+).(\w+)", "Jürgen"), "J|rgen");
    assert_eq!(groups(r".([à-ö\u00fc]+).([à-ö]+)", "ßäü÷é"), "äü|é");
    assert_eq!(groups("(?i)([ké]+).*?([ké]+)", "K\u{212a}Éé"), "K|é");
}

#[test]
fn a_rule_may_name_a_whole_alphabet_or_put_a_quantifier_after_flags() {
    let alphabet = String::from_iter('А'..='я');
    assert_eq!(mapped(&format!("RULE:CN=([{alphabet}]+)/$1/"), "CN=Иван").unwrap(), "Иван");
    assert_eq!(mapped("RULE:CN=(a(?i)+b)/$1/", "CN=aB").unwrap(), "aB");
}

fn any_acl() -> impl Strategy<Value = Acl> {
    use Operation::*;
    let pattern = select(&[PatternType::Prefixed, PatternType::Literal][..]);
    let principal = select(["User:a", "User:b", "User:*"].map(String::from).to_vec());
    let host = select(&["*", "10.1.2.3", "10.1.0.0/16", "10.2.0.0/16", "::/0"][..]);
    let operation = select(&[All, Read, Describe, Write][..]);
    let permission = select(&[Permission::Allow, Permission::Deny][..]);
    let parts = (pattern, "[aéè]{1,3}|\\*", principal, host, operation, permission);
    parts.prop_map(|(pattern, name, principal, host, operation, permission)| {
        let rule = AccessControlEntry { host: host.into(), operation, permission };
        Acl { kind: ResourceType::Topic, pattern, name, principal, rule }
    })
}

proptest! {
    #[test]
    fn the_index_decides_as_a_walk_over_every_acl_does(
        mut all in proptest::collection::vec(any_acl(), 0..24),
        name in "[aéè]{0,4}",
        allows_without_acls: bool,
    ) {
        let mut acls = Acls::default();
        all.iter().for_each(|acl| acls.insert(acl.clone()));
        for gone in all.split_off(all.len() * 2 / 3) {
            acls.remove(&gone);
            all.retain(|acl| *acl != gone);
        }
        let filter = AclBindingFilter { name: Some(name.clone()), finds_covering: true, ..AclBindingFilter::default() };
        all.retain(|acl| filter.matches(acl));
        let has = |permission, operations: &[Operation]| {
            all.iter().any(|Acl { principal, rule, .. }| {
                principal != "User:b" && !["10.2.0.0/16", "::/0"].contains(&&*rule.host) && rule.permission == permission && operations.contains(&rule.operation)
            })
        };
        use Operation::*;
        let is_allowed = has(Permission::Allow, &[All, Read, Write, Describe]) && !has(Permission::Deny, &[All, Describe]);
        let config = AuthorizerConfig { allows_without_acls, ..Default::default() };
        let requester = AclRequester { config: &config, principal: &Principal::new("a"), address: [10, 1, 2, 3].into() };
        prop_assert_eq!(acls.allows(requester, Describe, Resource::Topic(&name)), is_allowed || (all.is_empty() && allows_without_acls));
        prop_assert_eq!(acls.count(), acls.iter().count());
    }

    #[test]
    fn a_search_finds_what_a_walk_over_every_acl_does_and_a_clone_keeps_its_own(
        all in proptest::collection::btree_set(any_acl(), 0..80),
        name in proptest::option::of("[aéè]{0,3}|\\*"),
        principal in proptest::option::of("User:[ac*]"),
        pattern in proptest::option::of(select(PatternType::ALL)),
        finds_covering: bool,
    ) {
        let mut acls = Acls::default();
        all.iter().for_each(|acl| acls.insert(acl.clone()));
        let mut emptied = acls.clone();
        all.iter().for_each(|acl| emptied.remove(acl));
        let filter = AclBindingFilter { name, principal, pattern, finds_covering, ..AclBindingFilter::default() };
        prop_assert_eq!(acls.matching(&filter), Vec::from_iter(all.iter().filter(|acl| filter.matches(acl))));
        prop_assert_eq!((emptied.matching(&filter).len(), emptied.footprint()), (0, 0));
    }

    #[test]
    fn some_topic_is_allowed_if_any_name_is(
        all in proptest::collection::vec(any_acl(), 0..16),
        allows_without_acls: bool,
    ) {
        let mut acls = Acls::default();
        all.iter().for_each(|acl| acls.insert(acl.clone()));
        let config = AuthorizerConfig { allows_without_acls, ..Default::default() };
        let requester = AclRequester { config: &config, principal: &Principal::new("a"), address: [10, 1, 2, 3].into() };
        let names = all.iter().flat_map(|acl| [acl.name.clone(), format!("{}z", acl.name)]);
        let is_allowed = |name: String| acls.allows(requester, Operation::Write, Resource::Topic(&name));
        let any = names.chain(["z".into()]).any(is_allowed);
        prop_assert_eq!(acls.allows_for_some_topic(requester, Operation::Write), any);
    }
}

#[test]
fn quotas_apply_in_kafkas_order_and_are_shared_by_those_they_name() {
    let exact = |name: &str| Some(EntityName::Exact(name.into()));
    let default = || Some(EntityName::Default);
    let weakest_first = [
        (None, default()),
        (None, exact("c")),
        (default(), None),
        (default(), default()),
        (default(), exact("c")),
        (exact("u"), None),
        (exact("u"), default()),
        (exact("u"), exact("c")),
    ];
    let mut quotas = Quotas::default();
    for (rate, (user, client)) in (1..).filter_map(NonZero::new).zip(weakest_first) {
        let sharers = (user.as_ref().map(|_| "u"), client.as_ref().map(|_| "c"));
        quotas.set(QuotaEntity { user, client }, [Some(rate), None]);
        let key = quotas.resolve(QuotaType::Produce, "u", "c").unwrap();
        assert_eq!((key.rate, (key.user, key.client)), (rate, sharers));
    }
    assert_eq!(quotas.resolve(QuotaType::Fetch, "u", "c"), None);

    let rate = |(_, rates): (_, &Rates)| rates[0].unwrap().get();
    assert!(quotas.of_user(EntityName::Exact("u".into())).map(rate).eq([6, 7, 8]));
    assert!(quotas.of_client(EntityName::Default).map(rate).eq([1, 4, 7]));
    for entity in Vec::from_iter(quotas.iter().map(|(entity, _)| entity.clone())) {
        quotas.set(entity, Rates::default());
    }
    assert_eq!((quotas.of_client(EntityName::Default).count(), quotas.footprint()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_saves_up_one_second_and_remembers_a_debt_without_its_clients() {
    let buckets = TokenBuckets::default();
    let rate = NonZero::new(1000).unwrap();
    let key = BucketKey { kind: QuotaType::Fetch, rate, user: None, client: Some("c") };
    let take = |bytes| buckets.get_or_create(&key).take(bytes).as_millis();
    assert_eq!([take(1000), take(500), take(30_000)], [0, 500, 30_500]);
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(take(0), 10_500);
    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert_eq!(take(1250), 250);
}
