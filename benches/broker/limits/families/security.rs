//! The script of ACLs, quotas and users.

use sapwood::unstable::messages::*;

use super::timer::{Timer, each};
use crate::{Result, applications};

pub async fn run(timer: &mut Timer, names: &[String]) -> Result<()> {
    // A query names one thing, or else lists them all.
    let only_name = (names.len() == 1).then(|| names[0].clone());

    timer.time(applications::create_acls(names)).await?;
    timer.time(DescribeAclsRequest { name: only_name.clone(), ..Default::default() }).await?;
    let filters = each(names, |name| AclFilter { name: Some(name), ..Default::default() });
    timer.time(DeleteAclsRequest { filters }).await?;

    timer.time(applications::alter_quotas(names, false)).await?;
    let match_type = if only_name.is_some() { EXACT_NAME } else { ANY_NAME };
    let filters = vec![QuotaFilter { entity_type: "user".into(), match_type, name: only_name }];
    timer.time(DescribeClientQuotasRequest { filters, is_strict: false }).await?;
    timer.time_as(", removing", applications::alter_quotas(names, true)).await?;

    timer.time(applications::create_users(names)).await?;
    let users = Some(each(names, |name| UserName { name }));
    timer.time(DescribeUserScramCredentialsRequest { users }).await?;
    let deletions = each(names, |name| CredentialToDelete { name, mechanism: 1 });
    let request = AlterUserScramCredentialsRequest { deletions, upsertions: vec![] };
    timer.time_as(", removing", request).await.map(drop)
}
