//! Spark takes every character of a location as it stands, and Lance parses a URI. A `TableRef` holds
//! Lance's form: an absolute local path, or a URI with escapes.

use lance_io::object_store::uri_to_url;
use object_store::path::Path;
use url::Url;

use crate::{Error, Result};

const LOCAL_SCHEMES: [&str; 3] = ["file", "file+uring", "file-object-store"];
const STORE_SCHEMES: [&str; 5] = ["s3", "gs", "az", "abfss", "hdfs"];

/// The scheme as Lance names it, and what follows its colon.
fn split_scheme(location: &str) -> Option<(String, &str)> {
    let (scheme, rest) = location.split_once(':')?;
    let scheme = scheme.to_lowercase();
    let scheme = if ["s3a", "s3n"].contains(&scheme.as_str()) { "s3".to_string() } else { scheme };
    (!scheme.contains('/') && rest.starts_with('/')).then_some((scheme, rest))
}

fn trimmed(location: &str) -> &str {
    let location = location.trim();
    if location.len() > 1 { location.trim_end_matches('/') } else { location }
}

/// Of what a URI's parser would drop, change or take for syntax.
fn escaped(path: &str) -> String {
    let escape = |c: char| match c {
        '%' | '#' | '?' | '\\' | '\0'..=' ' => format!("%{:02X}", c as u8),
        _ => c.to_string(),
    };
    path.chars().map(escape).collect()
}

/// A location that a user typed. Without a scheme it is on Hadoop's default file system.
pub fn typed(location: &str, default_file_system: Option<&str>) -> Result<String> {
    let location = trimmed(location);
    if location.is_empty() {
        return Err(Error::invalid("the path is empty"));
    }
    let Some((scheme, rest)) = split_scheme(location) else {
        return without_scheme(location, default_file_system);
    };
    if scheme == "file" && !rest.starts_with("//") {
        return Ok(rest.to_string());
    }
    // Hadoop reads `hdfs:///path` as a path on its default file system.
    if let Some(path) = rest.strip_prefix("//").map_or(Some(rest), |own| own.starts_with('/').then_some(own))
        && let Some(default) =
            default_file_system.map(trimmed).filter(|own| scheme == "hdfs" && own.starts_with("hdfs://"))
    {
        return typed(&format!("{default}{path}"), None);
    }
    let is_local = LOCAL_SCHEMES.contains(&scheme.as_str());
    if !is_local && !STORE_SCHEMES.contains(&scheme.as_str()) {
        return Err(Error::unsupported(format!(
            "Lance cannot keep tables in {scheme}: locations; use file://, s3://, gs://, az://, abfss:// or hdfs://"
        )));
    }
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    // A secret key may hold a slash, which ends the authority early.
    if authority.contains(':') && rest.contains('@') || is_signed(rest) {
        return Err(Error::invalid(
            "a location cannot hold a password or a signature; give credentials as storage options",
        ));
    }
    let has_host = !["", "localhost"].contains(&authority);
    if is_local && has_host || !is_local && (authority.is_empty() || authority.contains(['?', '#'])) {
        return Err(Error::invalid(format!(
            "'{location}' is no location; write file:///folder/table or s3://bucket/folder/table"
        )));
    }
    Ok(format!("{scheme}://{authority}{}", escaped(path)))
}

fn is_signed(location: &str) -> bool {
    let query = location.split_once('?').map_or(String::new(), |(_, query)| query.to_lowercase());
    query.split('&').any(|pair| pair.starts_with("sig=") || pair.contains("signature="))
}

fn without_scheme(path: &str, default_file_system: Option<&str>) -> Result<String> {
    let local = std::path::absolute(path)?.to_string_lossy().into_owned();
    let Some((scheme, rest)) = default_file_system.map(str::trim).and_then(split_scheme) else {
        return Ok(local);
    };
    if scheme == "file" {
        return Ok(local);
    }
    let authority = rest.trim_start_matches('/').split('/').next().unwrap_or_default();
    let cause = if !STORE_SCHEMES.contains(&scheme.as_str()) {
        "which Lance cannot reach"
    } else if !path.starts_with('/') {
        "and is relative"
    } else if std::path::Path::new(path).exists() {
        "but is a local folder too"
    } else {
        return typed(&format!("{scheme}://{authority}{path}"), None);
    };
    Err(Error::unsupported(format!(
        "'{path}' is on the default file system (fs.defaultFS), {scheme}:, {cause}; give a whole URI, which is file://{local} for a folder that every machine shares"
    )))
}

/// What Lance's own tools would read in a location that was typed with escapes such as `%20`.
pub fn unescaped_twin(uri: &str) -> Option<String> {
    let twin = uri.replace("%25", "%");
    (split_scheme(uri).is_some() && place(&twin)? != place(uri)?).then_some(twin)
}

/// A location from a catalog. Lance's server leaves the characters of some table names unescaped.
pub fn described(location: &str) -> Result<String> {
    let location = trimmed(location);
    match split_scheme(location) {
        Some((scheme, rest)) if scheme == "file" && !rest.starts_with("//") => Ok(rest.to_string()),
        Some((scheme, rest)) => {
            let has_query = rest.split_once('?').is_some_and(|(_, query)| query.contains('='));
            let rest = if has_query { rest.to_string() } else { rest.replace('?', "%3F") };
            Ok(format!("{scheme}:{}", rest.replace('#', "%23")))
        }
        None => Ok(std::path::absolute(location)?.to_string_lossy().into_owned()),
    }
}

pub fn is_local(uri: &str) -> bool {
    split_scheme(uri).is_none_or(|(scheme, _)| LOCAL_SCHEMES.contains(&scheme.as_str()))
}

/// A location for the entry of a catalog that others read. Hadoop and Lance must read it alike.
pub fn shared(uri: &str) -> Result<String> {
    let (store, path) =
        place(uri).ok_or_else(|| Error::invalid(format!("'{}' is no location", printable(uri))))?;
    if path.as_ref().contains(['%', '#', '?']) {
        return Err(Error::invalid(
            "a location in this catalog cannot hold %, # or ?, which its other clients read in different ways",
        ));
    }
    Ok(format!("{}/{path}", if store.is_empty() { "file://" } else { &store }))
}

pub fn child(uri: &str, relative: &str) -> String {
    match split_scheme(uri) {
        Some(_) => format!("{uri}/{}", escaped(relative)),
        None => format!("{uri}/{relative}"),
    }
}

/// The store and the path in it, however they are spelt.
fn place(uri: &str) -> Option<(String, Path)> {
    let url = uri_to_url(uri).ok()?;
    let store = match LOCAL_SCHEMES.contains(&url.scheme()) {
        true => String::new(),
        false => format!("{}://{}", url.scheme(), url.authority()),
    };
    Some((store, Path::from_url_path(url.path()).ok()?))
}

/// The path of `uri` within `folder`, if it is there. It is empty for the folder itself.
pub fn relative(uri: &str, folder: &str) -> Option<String> {
    let ((store, path), (folder_store, folder)) = (place(uri)?, place(folder)?);
    let parts: Vec<_> = path.prefix_match(&folder)?.map(|part| part.as_ref().to_string()).collect();
    (store == folder_store).then(|| parts.join("/"))
}

pub fn same(one: &str, other: &str) -> bool {
    relative(one, other).is_some_and(|path| path.is_empty())
}

/// Without a password and a query, which may be secrets.
pub fn without_secrets(uri: &str) -> String {
    let Ok(mut url) = Url::parse(uri) else { return uri.to_string() };
    let _ = url.set_password(None);
    url.set_query(None);
    url.to_string()
}

/// A location as a user would type it, without secrets.
pub fn printable(uri: &str) -> String {
    let Ok(url) = Url::parse(&without_secrets(uri)) else { return uri.to_string() };
    match place(url.as_str()) {
        Some((store, path)) if url.path().contains('%') => format!("{store}/{path}"),
        _ => url.to_string(),
    }
}
