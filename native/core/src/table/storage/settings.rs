//! An object store's options. They come from several sources, and most have several spellings.

use std::collections::BTreeMap;

use lance_io::object_store::parse_base_scoped_key;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use crate::{Error, Result};

pub type Settings = BTreeMap<String, String>;

/// Marks vended credentials that must be renewed.
pub const EXPIRY: &str = "expires_at_millis";
const PREFIX: &str = "storage.";

/// Lance's own keys that take a number. It would use its default in place of any other value.
const COUNTS: [&str; 5] =
    ["client_max_retries", "client_retry_timeout", "download_retry_count", "refresh_offset_millis", EXPIRY];
const LANCE_KEYS: [&str; 13] = [
    "aws_provider_scheme",
    "aws_security_token",
    "google_storage_token",
    "use_opendal",
    "lance_aimd_additive_increment",
    "lance_aimd_burst_capacity",
    "lance_aimd_decrease_factor",
    "lance_aimd_initial_rate",
    "lance_aimd_max_backoff_ms",
    "lance_aimd_max_rate",
    "lance_aimd_max_retries",
    "lance_aimd_min_backoff_ms",
    "lance_aimd_min_rate",
];

/// What a misspelt key is compared with.
pub const COMMON_KEYS: [&str; 26] = [
    "access_key_id",
    "account_key",
    "account_name",
    "allow_http",
    "aws_access_key_id",
    "aws_endpoint",
    "aws_region",
    "aws_secret_access_key",
    "aws_server_side_encryption",
    "aws_session_token",
    "aws_sse_kms_key_id",
    "azure_storage_account_key",
    "azure_storage_account_name",
    "azure_storage_sas_key",
    "client_max_retries",
    "connect_timeout",
    "endpoint",
    "google_service_account",
    "google_service_account_key",
    "region",
    "sas_token",
    "secret_access_key",
    "service_account_key",
    "session_token",
    "timeout",
    "virtual_hosted_style_request",
];

/// Each of these says who is asking. A source that gives one replaces all that came before.
const CREDENTIALS: [&str; 20] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "aws_skip_signature",
    "aws_provider_scheme",
    "azure_storage_account_key",
    "azure_storage_sas_key",
    "azure_storage_token",
    "azure_storage_client_id",
    "azure_storage_client_secret",
    "azure_federated_token_file",
    "azure_use_azure_cli",
    "azure_credential_type",
    "azure_skip_signature",
    "google_service_account",
    "google_service_account_key",
    "google_application_credentials",
    "google_bearer_token",
    "google_storage_token",
    "google_skip_signature",
];
pub const ENCRYPTION: &str = "aws_server_side_encryption";
const ENCRYPTION_KEYS: [&str; 2] = ["aws_sse_kms_key_id", "aws_sse_customer_key_base64"];

/// The store would pass over the first without the second, and go on as somebody else or unencrypted.
const NEEDS: [(&str, &str); 6] = [
    ("aws_access_key_id", "aws_secret_access_key"),
    ("aws_secret_access_key", "aws_access_key_id"),
    ("aws_session_token", "aws_access_key_id"),
    ("azure_storage_client_secret", "azure_storage_client_id"),
    (ENCRYPTION_KEYS[0], ENCRYPTION),
    (ENCRYPTION_KEYS[1], ENCRYPTION),
];

fn spelt<K: std::str::FromStr + AsRef<str>>(key: &str) -> Option<String> {
    key.parse::<K>().ok().map(|key| key.as_ref().to_string())
}

/// One name for all the keys that set the same thing in the store of `uri`.
fn meaning(uri: &str, key: &str) -> String {
    let key = key.to_lowercase();
    let known = match (uri.split_once("://").map(|(scheme, _)| scheme), key.as_str()) {
        (Some("s3"), "aws_security_token") => Some("aws_session_token".to_string()),
        (Some("s3"), _) => spelt::<AmazonS3ConfigKey>(&key),
        (Some("az" | "abfss"), _) => spelt::<AzureConfigKey>(&key),
        (Some("gs"), _) => spelt::<GoogleConfigKey>(&key),
        _ => Some(String::new()),
    };
    known.unwrap_or(key)
}

fn is_bare_key(key: &str) -> bool {
    spelt::<AmazonS3ConfigKey>(key).is_some()
        || spelt::<AzureConfigKey>(key).is_some()
        || spelt::<GoogleConfigKey>(key).is_some()
        || LANCE_KEYS.contains(&key)
        || COUNTS.contains(&key)
}

/// Whether an object store or Lance knows the option, with or without `storage.` before it.
pub fn is_key(option: &str) -> bool {
    let option = option.trim().to_lowercase();
    match option.strip_prefix(PREFIX) {
        Some(key) => {
            let scoped = parse_base_scoped_key(key).map_or(key, |(_, key)| key);
            is_bare_key(scoped) || scoped == "block_size" || scoped.starts_with("headers.")
        }
        None => is_bare_key(&option),
    }
}

/// Whether the value of an option, a header or a Hadoop setting of this name must not be shown.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let endings =
        ["key", "key_id", "key_base64", "token", "secret", "credential", "service_account", "authorization"];
    endings.iter().any(|word| name.ends_with(word)) && !name.ends_with("kms_key_id")
}

/// The storage options among those of one source, by the keys that Lance reads.
pub fn among(uri: &str, options: &BTreeMap<String, String>) -> Result<Settings> {
    let (mut settings, mut meanings) = (Settings::new(), BTreeMap::new());
    for (option, value) in options {
        let key = option.trim().to_lowercase();
        let value = value.trim();
        if !is_key(&key) && !key.starts_with(PREFIX) || value.is_empty() {
            continue;
        }
        let key = match key.trim_start_matches(PREFIX) {
            "aws_security_token" => "aws_session_token",
            key => key,
        };
        if COUNTS.contains(&key) && value.parse::<u64>().is_err() {
            return Err(Error::invalid(format!("option '{option}' must be a whole number, not '{value}'")));
        }
        let meaning = Some(meaning(uri, key)).filter(|meaning| !meaning.is_empty());
        if let Some((other, _)) =
            meaning.and_then(|meaning| meanings.insert(meaning, (option, value))).filter(|old| old.1 != value)
        {
            return Err(Error::invalid(format!(
                "the options '{other}' and '{option}' set the same thing to different values; leave one out"
            )));
        }
        settings.insert(key.to_string(), value.to_string());
    }
    // Lance takes no notice of a default region.
    if let Some((_, region)) =
        meanings.get("aws_default_region").filter(|_| !has(uri, &settings, "aws_region"))
    {
        settings.insert("region".to_string(), region.to_string());
    }
    Ok(settings)
}

pub fn has(uri: &str, settings: &Settings, name: &str) -> bool {
    settings.keys().any(|key| meaning(uri, key) == name)
}

/// Lays a later source over the earlier ones.
pub fn overlay(
    uri: &str,
    mut earlier: Settings,
    later: impl IntoIterator<Item = (String, String)>,
) -> Settings {
    let later: Settings = later.into_iter().collect();
    let mut replaced = Vec::new();
    for (key, value) in &later {
        let meaning = meaning(uri, key);
        let also: &[&str] = match meaning.as_str() {
            "" => continue,
            name if CREDENTIALS.contains(&name) && !value.eq_ignore_ascii_case("false") => &CREDENTIALS,
            ENCRYPTION => &ENCRYPTION_KEYS,
            "aws_endpoint" | "aws_endpoint_url_s3" => &["aws_endpoint", "aws_endpoint_url_s3"],
            _ => &[],
        };
        replaced.extend(also.iter().map(|name| name.to_string()).chain([meaning]));
    }
    earlier.retain(|key, _| !replaced.contains(&meaning(uri, key)));
    earlier.extend(later);
    earlier
}

pub fn require_whole(uri: &str, settings: &Settings) -> Result<()> {
    match NEEDS.iter().find(|(given, needed)| has(uri, settings, given) && !has(uri, settings, needed)) {
        Some((given, needed)) => Err(Error::invalid(format!(
            "the storage option {given} is given without {needed}; set both in one place: the read's or write's options, the catalog's, or Hadoop's settings"
        ))),
        None => Ok(()),
    }
}
