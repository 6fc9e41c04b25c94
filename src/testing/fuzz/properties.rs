//! The input is tried as a settings file, with all its values checked, and as the planner's rates
//! and durations.

use crate::base::config::{BrokerConfig, ClientConfig, Config};
use crate::planner::syntax;
use crate::security::PrincipalMapper;

pub fn run(input: &[u8]) {
    let mut config = Config::new();
    if config.read_properties(input, "fuzz".as_ref()).is_ok() {
        drop(BrokerConfig::check(&config, &mut Vec::new()).map_err(|error| error.to_string()));
        drop(ClientConfig::from(config).security());
    }
    if let Ok(text) = str::from_utf8(input) {
        drop(PrincipalMapper::parse(text));
        let _ =
            (syntax::flow(text), syntax::duration(text), syntax::size(text), syntax::count(text));
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let files = [
        &include_bytes!("../../../tests/data/kraft.properties")[..],
        include_bytes!("../../../deploy/server.properties"),
    ];
    let lines = [
        "listeners = PLAINTEXT://[::1]:9092,\\\n  B://h:1\nlistener.security.protocol.map=B:PLAINTEXT",
        "sapwood.cpus:0-3,8\r\nlog.retention.hours 5\nbroker.rack=\\u00e9",
        "sapwood.planner.window.ms=100\nlog.cleanup.policy=compact,delete",
        "1,000.5e3 MiB per second",
        "1 day, 4h30m",
        "listeners=SASL_SSL://:1\nssl.keystore.location=k\nlistener.name.sasl_ssl.plain.sasl.jaas.config=M required user_a='b';",
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=M required username=a password=\"b\";",
        "RULE:^CN=(.*?),O=.*$/$1/L, DEFAULT",
    ];
    files.into_iter().chain(lines.map(str::as_bytes)).map(Vec::from).collect()
}
