//! The record of which partition a fragment holds.
//!
//! A fragment is entered under its *seal*, a digest of the files that hold its partition columns. Files
//! never change, and their names are random. So whoever rewrites those columns breaks the seal, and
//! an entry can be missing, but never wrong.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lance_core::datatypes::Schema;
use lance_table::format::{Fragment, Manifest};
use prost::Message;

use super::{Partition, Scheme};
use crate::Result;
use crate::base::cache::Key;
use crate::proto::{Ledger, ledger};
use crate::table::Snapshot;

/// In the table's configuration.
const LEDGER_KEY: &str = "lancet.partitions";

fn sealer(scheme: &Scheme, schema: &Schema) -> impl Fn(&Fragment) -> Option<u64> + use<> {
    let terms = scheme.terms.iter().map(|term| {
        let id = term.column.id_in(schema)?;
        Some((id, format!("{}({}) of {id} in ", term.transform.name(), term.transform.constants().concat())))
    });
    let terms: Option<Vec<_>> = terms.collect();
    move |fragment| {
        let mut identity = String::new();
        for (id, term) in terms.as_ref().filter(|_| fragment.overlays.is_empty())? {
            let file = fragment.files.iter().find(|file| file.fields.contains(id))?;
            identity.extend([term, &file.path, "\n"]);
        }
        Some(Key::of_bytes(identity.as_bytes()).0 as u64)
    }
}

/// A damaged ledger proves nothing.
fn entries(config: &HashMap<String, String>) -> Vec<ledger::Entry> {
    let bytes = config.get(LEDGER_KEY).and_then(|text| BASE64_STANDARD.decode(text).ok());
    bytes.and_then(|bytes| Ledger::decode(bytes.as_slice()).ok()).unwrap_or_default().entries
}

fn by_seal(entries: &[ledger::Entry]) -> HashMap<u64, &[u8]> {
    entries.iter().flat_map(|entry| entry.seals.iter().map(|seal| (*seal, &entry.partition[..]))).collect()
}

impl Snapshot {
    /// The fragments that the ledger vouches for.
    pub fn entered_partitions(&self) -> Vec<(u32, Partition)> {
        let (seal, entries) = (sealer(&self.scheme, self.schema()), entries(self.config()));
        let partitions = by_seal(&entries);
        let entered = |fragment: &Fragment| {
            Some((fragment.id as u32, Partition(partitions.get(&seal(fragment)?)?.to_vec())))
        };
        self.stored_fragments().iter().filter_map(entered).collect()
    }
}

/// What a commit says of partitions.
#[derive(Default)]
pub struct Placed {
    pub scheme: Scheme,
    /// They need no ids yet.
    pub fragments: Vec<(Fragment, Partition)>,
}

impl Placed {
    /// Enters the fragments, and forgets those that the manifest no longer has.
    pub(in crate::table) fn record(&self, manifest: &mut Manifest) -> Result<()> {
        let (seal, old) = (sealer(&self.scheme, &manifest.schema), entries(&manifest.config));
        let mut partitions = by_seal(&old);
        partitions.extend(
            self.fragments.iter().filter_map(|(new, partition)| Some((seal(new)?, &partition.0[..]))),
        );
        let mut kept = BTreeMap::<&[u8], Vec<u64>>::new();
        for seal in manifest.fragments.iter().filter_map(&seal).filter(|_| !self.scheme.is_empty()) {
            partitions
                .get(&seal)
                .into_iter()
                .for_each(|partition| kept.entry(partition).or_default().push(seal));
        }
        let entries: Vec<_> = kept
            .into_iter()
            .map(|(partition, seals)| ledger::Entry { partition: partition.to_vec(), seals })
            .collect();
        let ledger =
            (!entries.is_empty()).then(|| BASE64_STANDARD.encode(Ledger { entries }.encode_to_vec()));
        for (key, value) in
            [self.scheme.encode(&manifest.schema, &manifest.schema)?, (LEDGER_KEY.into(), ledger)]
        {
            match value {
                Some(value) => manifest.config.insert(key, value),
                None => manifest.config.remove(&key),
            };
        }
        Ok(())
    }
}
