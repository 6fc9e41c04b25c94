//! Logs in on a new connection with SaslHandshake and SaslAuthenticate, by PLAIN or SCRAM.

use super::{ClientError, Connection, Result};
use crate::base::config::{SaslCredentials, SaslMechanism};
use crate::kafka::protocol::messages::sasl::*;
use crate::security::sasl::client::{ScramClient, plain};
use crate::security::sasl::new_nonce;

pub async fn log_in(connection: &mut Connection, login: &SaslCredentials) -> Result<()> {
    let mechanism = login.mechanism.name();
    let handshake = connection.call(&SaslHandshakeRequest { mechanism: mechanism.into() }).await?;
    let offer = match &handshake.mechanisms[..] {
        [] => "this listener has no SASL".into(),
        offered => format!("it offers {}", offered.join(", ")),
    };
    ClientError::check(handshake.error, Some(offer), || mechanism.into())?;

    let mut sasl_authenticate = async |message: String| {
        let answer = connection.call(&SaslAuthenticateRequest { message: message.into() }).await?;
        let subject = || format!("user {:?}", login.user);
        ClientError::check(answer.error, answer.error_message, subject).map(|()| answer.message)
    };
    let SaslMechanism::Scram(hash) = login.mechanism else {
        return sasl_authenticate(plain(login)).await.map(drop);
    };
    let scram = ScramClient::new(login, hash, new_nonce());
    let server_first = sasl_authenticate(scram.client_first()).await?;
    let (proof, expected) = scram.client_final(&server_first).ok_or(ClientError::BadServerProof)?;
    let server_final = sasl_authenticate(proof).await?;
    if server_final.starts_with(expected.as_bytes()) {
        Ok(())
    } else {
        Err(ClientError::BadServerProof)
    }
}
