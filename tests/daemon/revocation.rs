//! A connection lasts no longer than the password that it logged in with.

use std::fs;
use std::time::Instant;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::*;

use crate::client::{Client, FETCH, PRODUCE, fetch_request, plain_batch, produce_request};
use crate::daemon::{Daemon, Home, TIMEOUT, outcome, sapwood};

const SETTINGS: &str = r#"
    listeners=SASL_PLAINTEXT://localhost:0
    sasl.enabled.mechanisms=PLAIN
    plain.sasl.jaas.config=PlainLoginModule required user_admin="oak";
"#;
const ADMIN: &str = "
    security.protocol=SASL_PLAINTEXT
    sasl.mechanism=PLAIN
    sasl.username=admin
    sasl.password=oak
";

struct SaslBroker {
    daemon: Daemon,
    home: Home,
}

impl SaslBroker {
    /// With the stored users `alice` and `bob`, and a topic `t`.
    fn start() -> Self {
        let home = Home::new();
        fs::write(home.path("server.properties"), SETTINGS).unwrap();
        fs::write(home.path("admin.properties"), ADMIN).unwrap();
        let broker = Self { daemon: home.start(&["server.properties"]), home };
        broker.user(&["add", "alice", "--password-stdin"], "oak");
        broker.user(&["add", "bob", "--password-stdin"], "oak");
        broker.log_in("admin", "oak").create("t", 1, &[]);
        broker
    }

    fn user(&self, arguments: &[&str], password: &str) {
        fs::write(self.home.path("password"), password).unwrap();
        let mut command = sapwood(&["user"]);
        command.args(arguments).args(["--command-config", "admin.properties", "--bootstrap"]);
        command.arg(self.daemon.address.to_string()).current_dir(self.home.path(""));
        let stdin = fs::File::open(self.home.path("password")).unwrap();
        let (code, _, stderr) = outcome(command.stdin(stdin).output());
        assert_eq!(code, 0, "{stderr}");
    }

    fn log_in(&self, user: &str, password: &str) -> Client {
        let mut client = self.daemon.client();
        client.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 1);
        let message = format!("\0{user}\0{password}").into();
        let response = client.call(&SaslAuthenticateRequest::default().with_auth_bytes(message), 2);
        assert_eq!(response.error_code, 0);
        client
    }
}

#[test]
fn deleting_a_user_closes_its_writing_idle_and_waiting_connections_and_no_others() {
    let broker = SaslBroker::start();
    let [mut writing, mut idle, mut waiting] = [(); 3].map(|()| broker.log_in("alice", "oak"));
    let mut others = ["bob", "admin"].map(|user| broker.log_in(user, "oak"));
    others[0].create("quiet", 1, &[]);
    waiting.send(&fetch_request("quiet", &[(0, 0)]).with_max_wait_ms(i32::MAX), FETCH);
    assert_eq!(writing.produce("t", 0, plain_batch(b"x")), Ok(0));

    let request = produce_request("t", [(0, plain_batch(b"x"))]);
    let deadline = Instant::now() + TIMEOUT;
    let writer = std::thread::spawn(move || {
        while writing.try_send(&request, PRODUCE).is_ok()
            && writing.try_receive::<ProduceRequest>(PRODUCE).is_ok()
        {
            assert!(Instant::now() < deadline, "its writes are still taken");
        }
    });
    broker.user(&["delete", "alice"], "");
    writer.join().unwrap();
    assert!(idle.is_closed_by_the_daemon() && waiting.is_closed_by_the_daemon());
    assert!(others.iter_mut().all(|client| client.produce("t", 0, plain_batch(b"x")).is_ok()));
    assert!(broker.daemon.stop().contains("has been changed or deleted"));
}

#[test]
fn changing_a_password_closes_the_connections_that_used_the_old_one() {
    let broker = SaslBroker::start();
    let mut old = broker.log_in("alice", "oak");
    broker.user(&["add", "alice", "--password-stdin"], "ash");
    assert!(old.is_closed_by_the_daemon());
    assert_eq!(broker.log_in("alice", "ash").produce("t", 0, plain_batch(b"x")), Ok(0));
}

#[test]
fn deleting_one_credential_closes_only_the_connections_that_used_it() {
    let broker = SaslBroker::start();
    let delete = |mechanism| {
        let deletion =
            ScramCredentialDeletion::default().with_name("alice".into()).with_mechanism(mechanism);
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        assert_eq!(broker.log_in("admin", "oak").call(&request, 0).results[0].error_code, 0);
    };
    // PLAIN is checked against the first credential, which is SHA-256's.
    let mut alice = broker.log_in("alice", "oak");
    delete(2);
    assert_eq!(alice.produce("t", 0, plain_batch(b"x")), Ok(0));
    delete(1);
    assert!(alice.is_closed_by_the_daemon());
}
