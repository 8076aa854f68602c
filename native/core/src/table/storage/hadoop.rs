//! Hadoop's settings, as storage options.

use std::collections::BTreeMap;

use super::hdfs;
use super::settings::{ENCRYPTION, Settings, has, overlay};
use crate::{Error, Result};

const CREDENTIALS: [(&str, &str); 3] = [
    ("access.key", "access_key_id"),
    ("secret.key", "secret_access_key"),
    ("session.token", "session_token"),
];

struct Bucket<'a> {
    hadoop: &'a BTreeMap<String, String>,
    /// Of its own settings, and then of those for every bucket.
    prefixes: [String; 2],
}

impl Bucket<'_> {
    fn under(&self, prefix: &str, name: &str) -> Option<&str> {
        self.hadoop
            .get(&format!("{prefix}{name}"))
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    }

    /// `names` are a setting's name and its older ones.
    fn get(&self, names: &[&str]) -> Option<&str> {
        self.prefixes.iter().find_map(|prefix| names.iter().find_map(|name| self.under(prefix, name)))
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(&[name]).is_some_and(|given| given.eq_ignore_ascii_case(value))
    }

    fn credentials(&self) -> Vec<(&'static str, String)> {
        let of = |prefix: &String| -> Vec<_> {
            CREDENTIALS
                .iter()
                .filter_map(|(name, key)| Some((*key, self.under(prefix, name)?.into())))
                .collect()
        };
        self.prefixes.iter().map(of).find(|found| !found.is_empty()).unwrap_or_default()
    }

    fn endpoint(&self) -> Vec<(&'static str, String)> {
        let Some(endpoint) = self.get(&["endpoint"]) else { return Vec::new() };
        let scheme = if self.is("connection.ssl.enabled", "false") { "http" } else { "https" };
        let endpoint =
            if endpoint.contains("://") { endpoint.into() } else { format!("{scheme}://{endpoint}") };
        let plain = endpoint.starts_with("http://").then(|| ("allow_http", "true".to_string()));
        plain.into_iter().chain([("endpoint", endpoint)]).collect()
    }

    fn encryption(&self) -> Result<Vec<(&'static str, String)>> {
        let Some(algorithm) = self.get(&["encryption.algorithm", "server-side-encryption-algorithm"]) else {
            return Ok(Vec::new());
        };
        let refuse = |what: &str| {
            Error::unsupported(format!(
                "Hadoop's S3A settings ask for {what}, which Lance cannot do; set fs.s3a.bucket.<name>.encryption.algorithm or the storage option {ENCRYPTION} to a server-side encryption"
            ))
        };
        let (kind, key_option) = match algorithm.to_uppercase().as_str() {
            "AES256" => ("AES256", None),
            "SSE-KMS" => ("aws:kms", Some("aws_sse_kms_key_id")),
            "DSSE-KMS" => ("aws:kms:dsse", Some("aws_sse_kms_key_id")),
            "SSE-C" => ("sse-c", Some("aws_sse_customer_key_base64")),
            _ => return Err(refuse(&format!("the encryption '{algorithm}'"))),
        };
        if kind.contains("kms") && self.get(&["encryption.context"]).is_some() {
            return Err(refuse("an encryption context"));
        }
        let key = self.get(&["encryption.key", "server-side-encryption.key"]).map(str::to_string);
        Ok(key_option.zip(key).into_iter().chain([(ENCRYPTION, kind.to_string())]).collect())
    }
}

/// Fills in what `own` leaves unsaid about a location on S3 or HDFS.
pub fn fill_in(uri: &str, hadoop: &BTreeMap<String, String>, own: Settings) -> Result<Settings> {
    if hdfs::is_on_hdfs(uri) {
        return Ok(hdfs::settings(hadoop));
    }
    let Some(rest) = uri.strip_prefix("s3://") else { return Ok(own) };
    let name = rest.split('/').next().unwrap_or_default();
    let bucket = Bucket { hadoop, prefixes: [format!("fs.s3a.bucket.{name}."), "fs.s3a.".to_string()] };
    let mut found = bucket.credentials();
    found.extend(bucket.get(&["endpoint.region"]).map(|region| ("region", region.to_string())));
    if bucket.is("requester.pays.enabled", "true") {
        found.push(("request_payer", "true".to_string()));
    }
    if !has(uri, &own, "aws_endpoint") && !has(uri, &own, "aws_endpoint_url_s3") {
        found.extend(bucket.endpoint());
    }
    if !has(uri, &own, ENCRYPTION) {
        found.extend(bucket.encryption()?);
    }
    Ok(overlay(uri, found.into_iter().map(|(key, value)| (key.to_string(), value)).collect(), own))
}
