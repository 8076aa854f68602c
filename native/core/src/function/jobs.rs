//! The arguments and the columns of the corpus jobs.

use arrow::row::{RowConverter, SortField};

use super::Call;
use crate::analysis::Analyser;
use crate::proto::corpus_job::{Duplicates, Kind, Overlap, Terms};
use crate::proto::sql_type::Kind as Type;
use crate::proto::{BoundCall, ColumnPath, CorpusJob, Empty, Field};
use crate::table::{SCORE, Snapshot};
use crate::types::layout;
use crate::{Error, Result};

const RUN_LENGTHS: std::ops::RangeInclusive<u32> = 1..=64;
const MAX_HASHES: u32 = 1024;
/// Of the pairs at the threshold, MinHash finds at least this share unless it is given its bands.
const LEAST_RECALL: f64 = 0.9;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Match,
    Overlap,
    Duplicates,
    Terms,
}

impl Job {
    pub fn measures(self) -> Vec<Field> {
        let of = |name, kind| Field::new(name, kind).not_null();
        let span =
            Field::nested("element", Type::Struct, vec![of("start", Type::Int), of("length", Type::Int)]);
        match self {
            Self::Match => vec![of(SCORE, Type::Float)],
            Self::Overlap => vec![
                of("_overlap", Type::Bigint),
                of("_coverage", Type::Double),
                Field::nested("_spans", Type::Array, vec![span.not_null()]).not_null(),
            ],
            Self::Duplicates => vec![of("_similarity", Type::Double)],
            Self::Terms => vec![
                of("term", Type::String),
                of("doc_freq", Type::Bigint),
                of("total_freq", Type::Bigint),
                of("table_doc_freq", Type::Bigint),
                of("significance", Type::Double),
            ],
        }
    }
}

/// The fewest bands, which propose the fewest pairs, that have the least recall.
fn bands_for(threshold: f64, hashes: u32) -> u32 {
    let recall = |bands: u32| 1.0 - (1.0 - threshold.powi((hashes / bands) as i32)).powi(bands as i32);
    (1..hashes).find(|bands| recall(*bands) >= LEAST_RECALL).unwrap_or(hashes)
}

impl Call {
    pub(super) async fn job(&mut self, job: Job, bound: &mut BoundCall) -> Result<()> {
        let columns = self.search_columns()?;
        if matches!(job, Job::Match | Job::Overlap) {
            bound.text_column = Some(self.queries(bound)?);
        }
        Snapshot::open(&self.table).await?;
        let kind = match job {
            Job::Match => {
                self.rule_syntax()?;
                bound.search = Some(self.search(Some(columns), None).await?);
                bound.job = Some(CorpusJob { kind: Some(Kind::Matches(Empty {})), text: None });
                return Ok(());
            }
            Job::Overlap => Kind::Overlap(self.overlap()?),
            Job::Duplicates => Kind::Duplicates(self.duplicates()?),
            Job::Terms => {
                let min_doc_freq = self.options.number("min_doc_freq", 0..=i64::MAX as u64)?.unwrap_or(1);
                Kind::Terms(Terms { min_doc_freq, prefix: Vec::new() })
            }
        };
        let [name] = &columns[..] else {
            return Err(Error::invalid("it reads one column; call it for each, or store their text in one"));
        };
        let mut text = self.source.named(name)?.searched()?;
        text.analyser = match job {
            Job::Terms => self.analyser(&text).await?,
            _ => Analyser::of_plain_words(&mut self.options)?.settings.clone(),
        };
        bound.job = Some(CorpusJob { kind: Some(kind), text: Some(text) });
        Ok(())
    }

    /// Respells the option as SEARCH takes it.
    fn rule_syntax(&mut self) -> Result<()> {
        match self.options.choice("syntax", &["query", "match", "phrase", "text"])? {
            Some("phrase") => self.options.add("phrase", "true".to_string()),
            Some("match" | "text") => Ok(()),
            _ => {
                self.options.refuse(
                    &["fuzziness", "max_expansions"],
                    "write word~1 in a rule, or give syntax=match",
                )?;
                self.options.add("syntax", "query".to_string())
            }
        }
    }

    fn overlap(&mut self) -> Result<Overlap> {
        let run_length = self.options.number("n", RUN_LENGTHS)?.unwrap_or(13);
        Ok(Overlap {
            run_length,
            min_length: self.options.number("min_length", 1..=run_length)?.unwrap_or(run_length.min(8)),
            max_frequency: self.options.number("max_frequency", 1..=i64::MAX as u64)?,
        })
    }

    fn duplicates(&mut self) -> Result<Duplicates> {
        let options = &mut self.options;
        let share = |text: &str| text.parse().ok().filter(|value: &f64| *value > 0.0 && *value <= 1.0);
        let mut job = Duplicates {
            threshold: options.take("threshold", "a number above 0, up to 1", share)?.unwrap_or(0.8),
            run_length: options.number("shingle_size", RUN_LENGTHS)?.unwrap_or(5),
            all_pairs: options.flag("all_pairs")?.unwrap_or(false),
            ..Duplicates::default()
        };
        let given = options.number("num_hashes", 1..=MAX_HASHES)?;
        let hashes = given.unwrap_or(128);
        let bands = options.number("num_bands", 1..=hashes)?;
        if options.choice("method", &["exact", "minhash"])? == Some("minhash") {
            job.bands = bands.unwrap_or_else(|| bands_for(job.threshold, hashes));
            job.band_hashes = hashes / job.bands;
        } else if given.or(bands).is_some() {
            return Err(options.error("num_hashes and num_bands need method=minhash"));
        }
        if let Some(name) = options.text("key") {
            let key = self.source.named(&name)?.column;
            if !RowConverter::supports_fields(&[SortField::new(layout(&key.leaf)?)]) {
                return Err(Error::invalid(format!("the values of '{key}' have no order; give another key")));
            }
            job.key = Some(ColumnPath { names: key.path });
        }
        Ok(job)
    }
}
