//! DescribeUserScramCredentials and AlterUserScramCredentials.

use bytes::Bytes;

use crate::kafka::protocol::ErrorCode;

messages! {
    struct DescribeUserScramCredentialsRequest {
        /// Null or empty means all users.
        users: Option<Vec<UserName>>,
    }

    struct UserName {
        name: String,
    }

    struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        users: Vec<DescribedUser>,
    }

    struct DescribedUser {
        name: String,
        error: ErrorCode,
        error_message: Option<String>,
        credentials: Vec<DescribedCredential>,
    }

    struct DescribedCredential {
        mechanism: i8,
        iterations: i32,
    }

    struct AlterUserScramCredentialsRequest {
        deletions: Vec<CredentialToDelete>,
        upsertions: Vec<NewCredential>,
    }

    struct CredentialToDelete {
        name: String,
        mechanism: i8,
    }

    struct NewCredential {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        users: Vec<AlteredUser>,
    }

    struct AlteredUser {
        name: String,
        error: ErrorCode,
        error_message: Option<String>,
    }
}
