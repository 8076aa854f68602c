//! Reads one part of the changes.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray, make_comparator, new_null_array,
};
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::step::is_shared;
use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::base::error::required;
use crate::base::port::Port;
use crate::base::runtime::runtime;
use crate::catalog::changes::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION};
use crate::proto::step::{Piece, Side};
use crate::proto::{Field, ReadScan, ScanSpec, Slice, Step, TableRef};
use crate::scan::{ReadOptions, batch, output_schema};
use crate::table::{Fetched, Fetcher, Snapshot, bitmap, live_rows};
use crate::types::{convert, find_field, layout};

/// One version, under the reader's names for its columns.
struct Version<'a> {
    fetcher: Fetcher,
    side: &'a Side,
}

impl<'a> Version<'a> {
    async fn open(side: &'a Side, spec: &ScanSpec, port: &Port) -> Result<Self> {
        let table =
            TableRef { version: side.version, written_at: side.written_at, ..required(spec.table.clone())? };
        let batch_rows = ReadOptions::of(&spec.options, spec.settings.as_ref())?.batch_rows;
        let fetcher =
            Fetcher { batch_rows, ..Fetcher::new(Snapshot::open(&table).await?, port.metrics.clone()) };
        Ok(Self { fetcher, side })
    }

    async fn live(&self, slice: Slice) -> Result<RoaringBitmap> {
        match self.fetcher.snapshot.has_fragment(slice.fragment) {
            true => Ok(bitmap(&live_rows(&self.fetcher, slice).await?)),
            false => Ok(RoaringBitmap::new()),
        }
    }

    /// Those of a fragment's rows that have one of these stable ids.
    async fn among(
        &self,
        fragment: u32,
        rows: &RoaringBitmap,
        ids: &RoaringTreemap,
    ) -> Result<RoaringBitmap> {
        if ids.is_empty() {
            return Ok(RoaringBitmap::new());
        }
        Ok(rows
            .iter()
            .zip(self.ids(fragment, rows).await?)
            .filter(|(_, id)| ids.contains(*id))
            .map(|(row, _)| row)
            .collect())
    }

    async fn ids(&self, fragment: u32, rows: &RoaringBitmap) -> Result<Vec<u64>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.fetcher.snapshot.row_ids(fragment).await?;
        Ok(all.iter().zip(0..).filter(|(_, row)| rows.contains(*row)).map(|(id, _)| id).collect())
    }

    /// A column that this version lacks is NULL, and so is one of `unread` that can be.
    async fn fetch(
        &self,
        columns: &[Field],
        unread: &[String],
        fragment: u32,
        rows: RoaringBitmap,
    ) -> Result<BoxStream<'static, Result<Fetched>>> {
        let (mut stored, mut layouts) = (Vec::new(), Vec::new());
        for column in columns {
            let name = self
                .side
                .names
                .get(&column.name)
                .filter(|_| !column.nullable || !unread.contains(&column.name));
            stored.extend(
                name.map(|name| find_field(&self.fetcher.snapshot.fields, name)).transpose()?.cloned(),
            );
            layouts.push((name.is_some(), layout(column)?));
        }
        let batches = self.fetcher.fetch(&stored, vec![(fragment, rows)]).await?;
        let arrange = move |Fetched { addresses, columns }| {
            let mut stored = columns.iter();
            let columns = layouts.iter().map(|(is_stored, layout)| match is_stored {
                true => convert(required(stored.next())?, layout),
                false => Ok(new_null_array(layout, addresses.len())),
            });
            Ok(Fetched { columns: columns.collect::<Result<_>>()?, addresses })
        };
        Ok(batches.map(move |fetched| arrange(fetched?)).boxed())
    }
}

struct Commit<'a> {
    before: Option<Version<'a>>,
    after: Version<'a>,
    replaces: bool,
}

/// The stable ids of the rows that a commit deleted in one place and inserted in another.
#[derive(Default)]
struct Moved(RoaringTreemap);

impl Weigh for Moved {
    fn bytes(&self) -> usize {
        self.0.serialized_size()
    }
}

impl Commit<'_> {
    /// The rows of a slice that went, that stayed and that came.
    async fn rows(&self, slice: Slice) -> Result<[RoaringBitmap; 3]> {
        let (new, none) = (self.after.live(slice).await?, RoaringBitmap::new());
        let Some(before) = &self.before else { return Ok([none.clone(), none, new]) };
        let old = before.live(slice).await?;
        Ok(
            match is_shared(
                &before.fetcher.snapshot,
                &self.after.fetcher.snapshot,
                slice.fragment,
                self.replaces,
            ) {
                true => [&old - &new, &old & &new, &new - &old],
                false => [old, none, new],
            },
        )
    }

    async fn moved(&self) -> Result<Arc<Moved>> {
        let new = &self.after.fetcher.snapshot;
        let is_stable =
            |own: &&Version| own.fetcher.snapshot.has_stable_row_ids() && new.has_stable_row_ids();
        let Some(before) = self.before.as_ref().filter(is_stable) else { return Ok(Arc::default()) };
        let old = &before.fetcher.snapshot;
        let find = || async {
            let (mut went, mut came) = (RoaringTreemap::new(), RoaringTreemap::new());
            let mut ids = [old.fragment_ids(), new.fragment_ids()].concat();
            ids.sort_unstable();
            ids.dedup();
            for fragment in ids.into_iter().filter(|id| old.rows_key(*id).ok() != new.rows_key(*id).ok()) {
                let [deleted, _, inserted] = self.rows(Slice { fragment, start: 0, end: u32::MAX }).await?;
                went.extend(before.ids(fragment, &deleted).await?);
                came.extend(self.after.ids(fragment, &inserted).await?);
            }
            Ok(Moved(went & came))
        };
        runtime()?.cache.load(Key::of((old.key, new.key)), &Default::default(), find).await
    }

    /// Those of `rows` whose values in these columns are not the same in both versions.
    async fn differing(
        &self,
        columns: &[Field],
        fragment: u32,
        rows: RoaringBitmap,
    ) -> Result<RoaringBitmap> {
        let mut differing = RoaringBitmap::new();
        let Some(before) = self.before.as_ref().filter(|_| !columns.is_empty()) else { return Ok(differing) };
        let mut olds = before.fetch(columns, &[], fragment, rows.clone()).await?;
        let mut news = self.after.fetch(columns, &[], fragment, rows).await?;
        let (mut old, mut unseen) = (Vec::new(), 0..0);
        while let Some(new) = news.try_next().await? {
            let mut row = 0;
            while row < new.addresses.len() {
                if unseen.is_empty() {
                    let fetched = required(olds.try_next().await?)?;
                    (unseen, old) = (0..fetched.addresses.len(), fetched.columns);
                }
                let orders = old
                    .iter()
                    .zip(&new.columns)
                    .map(|(old, new)| make_comparator(old, new, Default::default()));
                let orders = orders.collect::<std::result::Result<Vec<_>, _>>()?;
                for at in unseen.by_ref().take(new.addresses.len() - row) {
                    if orders.iter().any(|order| order(at, row).is_ne()) {
                        differing.insert(new.addresses[row] as u32);
                    }
                    row += 1;
                }
            }
        }
        Ok(differing)
    }
}

struct Reader<'a> {
    spec: &'a ScanSpec,
    unread: &'a [String],
    schema: SchemaRef,
    port: &'a Port,
}

impl Reader<'_> {
    async fn step(&self, step: &Step) -> Result<()> {
        let after = Version::open(required(step.after.as_ref())?, self.spec, self.port).await?;
        let before = match &step.before {
            Some(side) if self.spec.changes => Some(Version::open(side, self.spec, self.port).await?),
            _ => None,
        };
        let commit = Commit { before, after, replaces: step.replaces };
        let moved = commit.moved().await?;
        for Piece { slice, compared } in &step.pieces {
            let (slice, after) = (required(*slice)?, &commit.after);
            let ([went, stayed, came], id) = (commit.rows(slice).await?, slice.fragment);
            let updated = commit.differing(compared, id, stayed).await?;
            if let Some(before) = &commit.before {
                let left = before.among(id, &went, &moved.0).await?;
                self.send(&commit, before, "delete", id, &went - &left).await?;
                self.send(&commit, before, "update_preimage", id, left | &updated).await?;
            }
            let arrived = after.among(id, &came, &moved.0).await?;
            self.send(&commit, after, "insert", id, &came - &arrived).await?;
            self.send(&commit, after, "update_postimage", id, arrived | updated).await?;
        }
        Ok(())
    }

    async fn send(
        &self,
        commit: &Commit<'_>,
        from: &Version<'_>,
        change: &str,
        fragment: u32,
        rows: RoaringBitmap,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.port.metrics.rows_matched.add(rows.len());
        let (after, mut batches) = (
            &commit.after.fetcher.snapshot,
            from.fetch(&self.spec.columns, self.unread, fragment, rows).await?,
        );
        while let Some(Fetched { addresses, columns }) = batches.try_next().await? {
            let rows = addresses.len();
            let column = |(field, stored): (&Field, ArrayRef)| -> ArrayRef {
                match field.name.as_str() {
                    _ if !self.spec.changes => stored,
                    CHANGE_TYPE => Arc::new(StringArray::from_iter_values(std::iter::repeat_n(change, rows))),
                    COMMIT_VERSION => Arc::new(Int64Array::from_value(after.version() as i64, rows)),
                    COMMIT_TIMESTAMP => Arc::new(
                        TimestampMicrosecondArray::from_value(after.committed_micros() as i64, rows)
                            .with_timezone("UTC"),
                    ),
                    _ => stored,
                }
            };
            if rows > 0 {
                self.port
                    .emit(batch(
                        &self.schema,
                        self.spec.columns.iter().zip(columns).map(column).collect(),
                        rows,
                    )?)
                    .await?;
            }
        }
        Ok(())
    }
}

pub async fn read(task: &ReadScan, port: &Port) -> Result<()> {
    let spec = required(task.spec.as_ref())?;
    let reader = Reader { spec, unread: &task.unread, schema: output_schema(&spec.columns)?, port };
    for step in &required(task.part.as_ref())?.steps {
        reader.step(step).await?;
    }
    Ok(())
}
