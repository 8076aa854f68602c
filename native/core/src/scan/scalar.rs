//! Filters without searches. A scalar index only proposes rows, and the stored values decide.
//!
//! Stale postings make an index propose too many rows, which leaves the answer as it is. That holds
//! only for conditions without NOT. An index that may have lost entries is not asked.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::{and_kleene, is_null, not, or_kleene};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::functions::expr_fn::{contains, starts_with};
use datafusion::functions_nested::expr_fn::array_has;
use datafusion::logical_expr::{Expr, lit};
use fixedbitset::FixedBitSet;
use futures::TryStreamExt;
use lance::dataset::scanner::RowAddrTreeMap;
use lance_datafusion::logical_expr::field_path_to_expr;

use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::comparison::Comparison;
use super::filter::Filter;
use super::program::Program;
use super::prune::Truths;
use crate::Result;
use crate::base::error::required;
use crate::partition::Proved;
use crate::proto::comparison::Operator;
use crate::segment::trusted_segments;
use crate::table::indexes::Method;
use crate::table::partitioning::Scheme;
use crate::table::{Column, Snapshot, addresses_of, bitmap, damage};
use crate::types::convert;

/// Fewer rows than this, left over from a search, are read without asking an index.
const FEW_ROWS: u64 = 4096;

pub struct Scalar {
    pub filter: Filter,
    /// The fragments that the indexes cover, and the rows that they propose there.
    proposed: OnceCell<Option<(RoaringBitmap, RowAddrTreeMap)>>,
    truths: OnceLock<Vec<Truths>>,
}

/// A condition that indexes can answer, and that every wanted row satisfies.
pub struct Lookup {
    condition: Expr,
    pub indexes: Vec<String>,
    covered: RoaringBitmap,
}

impl Scalar {
    pub fn new(filter: Filter) -> Self {
        Self { filter, proposed: OnceCell::new(), truths: OnceLock::new() }
    }

    pub fn truths(&self, scheme: &Scheme, proved: &Proved) -> &[Truths] {
        self.truths.get_or_init(|| self.filter.truths(scheme, proved))
    }

    /// Whether it is `wanted` for all of a fragment's rows, or for none, if their partition decides that.
    pub fn verdict(&self, program: &Program, fragment: u32, wanted: bool) -> Option<bool> {
        let proved = program.proved.as_ref()?;
        self.truths(&program.fetcher.snapshot.scheme, proved)[proved.number(fragment)?].verdict(wanted)
    }

    pub async fn rows(
        &self,
        program: &Program,
        fragment: u32,
        wanted: bool,
        within: &FixedBitSet,
    ) -> Result<FixedBitSet> {
        let mut candidates = bitmap(within);
        let many = candidates.len() >= FEW_ROWS.min(program.fetcher.snapshot.size(fragment)?.live.into());
        if wanted
            && many
            && let Some((covered, rows)) =
                self.proposed.get_or_try_init(|| Box::pin(self.propose(program))).await?
            && covered.contains(fragment)
        {
            candidates &= rows.get_fragment_bitmap(fragment).unwrap_or(&RoaringBitmap::new());
        }
        let columns = self.filter.columns();
        let roots: Vec<_> = columns.iter().map(|column| column.root.clone()).collect();
        let mut batches = program.fetcher.fetch(&roots, vec![(fragment, candidates)]).await?;
        let mut rows = FixedBitSet::with_capacity(within.len());
        while let Some(batch) = batches.try_next().await? {
            let values =
                columns.iter().zip(&batch.columns).map(|(column, root)| Ok((*column, column.values(root)?)));
            let truth = evaluate(&self.filter, &values.collect::<Result<Vec<_>>>()?, batch.addresses.len())?;
            let truth = if wanted { truth } else { not(&truth)? };
            let hits = truth.nulls().map_or(truth.values().clone(), |known| truth.values() & known.inner());
            rows.extend(hits.set_indices().map(|row| batch.addresses[row] as u32 as usize));
        }
        Ok(rows)
    }

    pub async fn lookup(&self, program: &Program) -> Result<Option<Lookup>> {
        if !program.options.use_scalar_index {
            return Ok(None);
        }
        let snapshot = &program.fetcher.snapshot;
        let mut indexes = trusted_segments(snapshot).await?;
        if let Some(version) = snapshot.last_broken_remap().await? {
            indexes.retain(|segment| segment.dataset_version > version);
        }
        Ok(lookup(&self.filter, snapshot, &indexes))
    }

    async fn propose(&self, program: &Program) -> Result<Option<(RoaringBitmap, RowAddrTreeMap)>> {
        let Some(lookup) = self.lookup(program).await? else { return Ok(None) };
        let fragments = program.slices.iter().map(|slice| slice.fragment);
        let undecided: RoaringBitmap =
            fragments.filter(|id| self.verdict(program, *id, true).is_none()).collect();
        let covered = lookup.covered & undecided;
        if covered.is_empty() {
            return Ok(None);
        }
        let mut scanner = program.fetcher.scanner(covered.iter())?;
        scanner.empty_project()?.with_row_address().filter_expr(lookup.condition);
        let read = async {
            let mut batches = scanner.try_into_stream().await?;
            let mut rows = RowAddrTreeMap::new();
            while let Some(batch) = batches.try_next().await? {
                rows.extend(addresses_of(&batch)?.iter().copied());
            }
            Result::Ok(rows)
        };
        match read.await {
            Ok(rows) => Ok(Some((covered, rows))),
            Err(error) => {
                let snapshot = &program.fetcher.snapshot;
                let error = damage::in_indexes(snapshot.clone(), lookup.indexes, error).await;
                Err(damage::in_fragments(snapshot.clone(), covered.iter().collect(), error).await)
            }
        }
    }
}

/// Of a filter without searches that is not grouped, on its columns' values.
pub fn evaluate(filter: &Filter, columns: &[(&Column, ArrayRef)], rows: usize) -> Result<BooleanArray> {
    let constant = |value: Option<bool>| BooleanArray::from(vec![value; rows]);
    let fold = |operands: &[Filter],
                join: fn(&BooleanArray, &BooleanArray) -> arrow::error::Result<BooleanArray>| {
        let (first, rest) = required(operands.split_first())?;
        rest.iter().try_fold(evaluate(first, columns, rows)?, |truth, operand| {
            Ok(join(&truth, &evaluate(operand, columns, rows)?)?)
        })
    };
    match filter {
        Filter::Constant(value) => Ok(constant(*value)),
        Filter::All(operands) => fold(operands, and_kleene),
        Filter::Any(operands) => fold(operands, or_kleene),
        Filter::Not(operand) => Ok(not(&evaluate(operand, columns, rows)?)?),
        Filter::IsUnknown(operand) => Ok(is_null(&evaluate(operand, columns, rows)?)?),
        Filter::Comparison(comparison) => comparison
            .evaluate(&required(columns.iter().find(|(column, _)| column.path == comparison.column.path))?.1),
        Filter::Search(_) | Filter::Scalar(_) => required(None),
    }
}

fn lookup(filter: &Filter, snapshot: &Snapshot, indexes: &[IndexMetadata]) -> Option<Lookup> {
    let join = |operator: fn(Expr, Expr) -> Expr| {
        move |one: Lookup, other: Lookup| Lookup {
            condition: operator(one.condition, other.condition),
            indexes: [one.indexes, other.indexes].concat(),
            covered: one.covered & other.covered,
        }
    };
    // Each operand nests the expression deeper, and Lance walks it by recursion.
    const MAX_OPERANDS: usize = 64;
    let operands = filter.operands().iter().map(|operand| lookup(operand, snapshot, indexes));
    match filter {
        Filter::All(_) => operands.flatten().take(MAX_OPERANDS).reduce(join(Expr::and)),
        Filter::Any(all) if all.len() <= MAX_OPERANDS => {
            operands.collect::<Option<Vec<_>>>()?.into_iter().reduce(join(Expr::or))
        }
        Filter::Comparison(comparison) => {
            let serves = |index: &&IndexMetadata| {
                index.keyed_field() == comparison.column.id
                    && Method::of(index).is_some_and(|method| answers(method, comparison.operator))
            };
            let name = &indexes.iter().find(serves)?.name;
            let covered = indexes
                .iter()
                .filter(|index| index.name == *name)
                .flat_map(|index| index.fragment_bitmap.iter().flatten())
                .collect();
            Some(Lookup { condition: condition(comparison, snapshot)?, indexes: vec![name.clone()], covered })
        }
        _ => None,
    }
}

fn answers(method: Method, operator: Operator) -> bool {
    use Operator::*;
    match operator {
        In | IsNull => {
            matches!(method, Method::BTree | Method::Bitmap | Method::ZoneMap | Method::BloomFilter)
        }
        Less | LessOrEqual | Greater | GreaterOrEqual => {
            matches!(method, Method::BTree | Method::Bitmap | Method::ZoneMap)
        }
        StartsWith => matches!(method, Method::BTree | Method::ZoneMap),
        Contains => method == Method::NGram,
        ArrayContains => method == Method::LabelList,
        _ => false,
    }
}

/// The comparison for Lance, if it means the same there. Floats, and types that lose precision on
/// their way to SQL, do not.
fn condition(comparison: &Comparison, snapshot: &Snapshot) -> Option<Expr> {
    use DataType::*;
    let stored = match snapshot.schema().field_by_id(comparison.column.id?)?.data_type() {
        List(element) | LargeList(element) if comparison.operator == Operator::ArrayContains => {
            element.data_type().clone()
        }
        other => other,
    };
    let exact = stored.is_integer()
        || matches!(
            stored,
            Boolean | Utf8 | LargeUtf8 | Date32 | Decimal128(..) | Timestamp(TimeUnit::Microsecond, _)
        );
    let column = field_path_to_expr(&comparison.column.lance_path()).ok().filter(|_| exact)?;
    if comparison.operator == Operator::IsNull {
        return Some(column.is_null());
    }
    let values: Arc<dyn Array> = convert(&comparison.typed_values()?, &stored).ok()?;
    let values = (0..values.len())
        .map(|index| ScalarValue::try_from_array(&values, index).ok().map(lit))
        .collect::<Option<Vec<_>>>()?;
    let first = values.first()?.clone();
    Some(match comparison.operator {
        Operator::In if values.len() == 1 => column.eq(first),
        Operator::In => column.in_list(values, false),
        Operator::Less => column.lt(first),
        Operator::LessOrEqual => column.lt_eq(first),
        Operator::Greater => column.gt(first),
        Operator::GreaterOrEqual => column.gt_eq(first),
        Operator::StartsWith => starts_with(column, first),
        Operator::Contains => contains(column, first),
        Operator::ArrayContains => array_has(column, first),
        _ => return None,
    })
}
