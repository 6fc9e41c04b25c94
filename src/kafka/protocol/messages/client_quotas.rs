//! DescribeClientQuotas and AlterClientQuotas.

use crate::kafka::protocol::ErrorCode;

// What a [`QuotaFilter`] matches.
pub const EXACT_NAME: i8 = 0;
pub const DEFAULT_NAME: i8 = 1;
pub const ANY_NAME: i8 = 2;

messages! {
    struct DescribeClientQuotasRequest {
        filters: Vec<QuotaFilter>,
        /// If it is set, an entity matches only if the filters name all its parts.
        is_strict: bool,
    }

    struct QuotaFilter {
        entity_type: String,
        match_type: i8,
        name: Option<String>,
    }

    struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        entries: Option<Vec<DescribedQuotas>>,
    }

    struct DescribedQuotas {
        entity: Vec<EntityPart>,
        values: Vec<QuotaValue>,
    }

    struct EntityPart {
        entity_type: String,
        /// Null stands for the default entity of its type.
        name: Option<String>,
    }

    struct QuotaValue {
        key: String,
        value: f64,
    }

    struct AlterClientQuotasRequest {
        entries: Vec<QuotaEdits>,
        validate_only: bool,
    }

    struct QuotaEdits {
        entity: Vec<EntityPart>,
        edits: Vec<QuotaEdit>,
    }

    struct QuotaEdit {
        key: String,
        value: f64,
        removes: bool,
    }

    struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<AlteredQuotas>,
    }

    struct AlteredQuotas {
        error: ErrorCode,
        error_message: Option<String>,
        entity: Vec<EntityPart>,
    }
}
