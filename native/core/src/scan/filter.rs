//! A condition over searches and comparisons, and the rows of a slice for which it holds.

use fixedbitset::FixedBitSet;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::comparison::Comparison;
use super::program::Program;
use super::scalar::Scalar;
use crate::Result;
use crate::base::error::required;
use crate::proto::{Predicate, comparison, predicate};
use crate::search::{Searches, SliceSearch};
use crate::table::{Column, Snapshot};

pub enum Filter {
    Constant(Option<bool>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    IsUnknown(Box<Filter>),
    /// The index of a call.
    Search(usize),
    Comparison(Box<Comparison>),
    /// A subtree without searches, decided by one read of its columns.
    Scalar(Box<Scalar>),
}

/// Whether `predicate` is NULL wherever the subject of `guard`, an IS NULL test, is.
fn implies_not_null(predicate: &Predicate, guard: &predicate::Kind) -> bool {
    use predicate::Kind::*;
    match (&predicate.kind, guard) {
        (_, Unknown(subject)) if **subject == *predicate => true,
        (Some(Negation(operand)), _) => implies_not_null(operand, guard),
        (Some(Comparison(test)), Comparison(guard)) => {
            let null_test = comparison::Operator::IsNull;
            guard.operator() == null_test && test.operator() != null_test && test.column == guard.column
        }
        _ => false,
    }
}

/// `predicates` without the IS NOT NULL tests that the engine infers from the others.
pub fn essential(predicates: &[Predicate]) -> impl Iterator<Item = &Predicate> {
    predicates.iter().filter(|predicate| match &predicate.kind {
        Some(predicate::Kind::Negation(operand)) => operand
            .kind
            .as_ref()
            .is_none_or(|guard| !predicates.iter().any(|other| implies_not_null(other, guard))),
        _ => true,
    })
}

impl Filter {
    pub fn all_of(predicates: &[Predicate], snapshot: &Snapshot, searches: &mut Searches) -> Result<Self> {
        let mut operands = essential(predicates)
            .map(|predicate| Self::new(predicate, snapshot, searches))
            .collect::<Result<Vec<_>>>()?;
        Ok(match operands.len() {
            0 => Self::Constant(Some(true)),
            1 => operands.remove(0),
            _ => Self::All(operands),
        }
        .grouped())
    }

    pub fn new(predicate: &Predicate, snapshot: &Snapshot, searches: &mut Searches) -> Result<Self> {
        use predicate::Kind::*;
        let mut each = |operands: &[Predicate]| {
            operands.iter().map(|operand| Self::new(operand, snapshot, searches)).collect::<Result<Vec<_>>>()
        };
        Ok(match required(predicate.kind.as_ref())? {
            Constant(value) => Self::Constant(Some(*value)),
            All(junction) => Self::All(each(&junction.operands)?),
            Any(junction) => Self::Any(each(&junction.operands)?),
            Negation(operand) => Self::Not(Box::new(Self::new(operand, snapshot, searches)?)),
            Unknown(operand) => Self::IsUnknown(Box::new(Self::new(operand, snapshot, searches)?)),
            Comparison(test) => {
                Self::Comparison(Box::new(super::comparison::Comparison::new(snapshot, test)?))
            }
            Search(search) if search.query.is_none() => Self::Constant(None),
            Search(search) => Self::Search(searches.add(search)?),
        })
    }

    pub fn operands(&self) -> &[Self] {
        match self {
            Self::All(operands) | Self::Any(operands) => operands,
            Self::Not(operand) | Self::IsUnknown(operand) => std::slice::from_ref(operand),
            Self::Scalar(scalar) => std::slice::from_ref(&scalar.filter),
            _ => &[],
        }
    }

    fn has_search(&self) -> bool {
        matches!(self, Self::Search(_)) || self.operands().iter().any(Self::has_search)
    }

    pub fn calls(&self) -> Vec<usize> {
        match self {
            Self::Search(call) => vec![*call],
            _ => self.operands().iter().flat_map(Self::calls).collect(),
        }
    }

    pub fn comparisons(&self) -> Vec<&Comparison> {
        match self {
            Self::Comparison(comparison) => vec![comparison],
            _ => self.operands().iter().flat_map(Self::comparisons).collect(),
        }
    }

    /// Those that it compares, each once.
    pub fn columns(&self) -> Vec<&Column> {
        let mut columns = Vec::new();
        for comparison in self.comparisons() {
            if !columns.contains(&&comparison.column) {
                columns.push(&comparison.column);
            }
        }
        columns
    }

    pub fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Self::Scalar(scalar) => vec![scalar],
            _ => self.operands().iter().flat_map(Self::scalars).collect(),
        }
    }

    /// Gathers each node's comparisons into one operand. It comes last, so that it reads only the
    /// rows that the searches leave open.
    pub fn grouped(self) -> Self {
        let regroup = |operands: Vec<Self>, join: fn(Vec<Self>) -> Self| {
            let (searching, plain): (Vec<_>, Vec<_>) = operands.into_iter().partition(Self::has_search);
            let plain = (!plain.is_empty()).then(|| join(plain));
            join(searching.into_iter().chain(plain).map(Self::grouped).collect())
        };
        match self {
            Self::Constant(_) | Self::Search(_) => self,
            _ if !self.has_search() => Self::Scalar(Box::new(Scalar::new(self))),
            Self::All(operands) => regroup(operands, Self::All),
            Self::Any(operands) => regroup(operands, Self::Any),
            Self::Not(operand) => Self::Not(Box::new(operand.grouped())),
            Self::IsUnknown(operand) => Self::IsUnknown(Box::new(operand.grouped())),
            other => other,
        }
    }
}

/// Evaluates filters on one slice.
pub struct Evaluator<'a> {
    pub program: &'a Program,
    pub search: SliceSearch<'a>,
    /// Read no columns, and give every row that the comparisons could let through.
    pub optimistic: bool,
}

impl Evaluator<'_> {
    /// The rows of `within` for which `filter` is `wanted`. Rows where it is NULL are neither.
    pub fn rows<'s>(
        &'s mut self,
        filter: &'s Filter,
        wanted: bool,
        within: &'s FixedBitSet,
    ) -> BoxFuture<'s, Result<FixedBitSet>> {
        async move {
            // The arms that read columns are boxed, so that a plain search does not pay for their size.
            let nothing = || FixedBitSet::with_capacity(within.len());
            match (filter, wanted) {
                (Filter::Constant(value), _) => {
                    Ok(if *value == Some(wanted) { within.clone() } else { nothing() })
                }
                (Filter::Not(operand), _) => self.rows(operand, !wanted, within).await,
                (Filter::Search(call), true) => self.search.matching(*call, within).await,
                (Filter::Search(call), false) => Box::pin(self.search.not_matching(*call, within)).await,
                (Filter::All(operands), true) | (Filter::Any(operands), false) => {
                    let mut rows = within.clone();
                    for operand in operands {
                        rows = self.rows(operand, wanted, &rows).await?;
                    }
                    Ok(rows)
                }
                (Filter::Any(operands), true) | (Filter::All(operands), false) => {
                    let mut open = within.clone();
                    for operand in operands {
                        let decided = self.rows(operand, wanted, &open).await?;
                        open.difference_with(&decided);
                    }
                    open.symmetric_difference_with(within);
                    Ok(open)
                }
                (Filter::Scalar(scalar), _) => {
                    let fragment = self.search.slice.fragment;
                    match scalar.verdict(self.program, fragment, wanted) {
                        None if !self.optimistic => {
                            Box::pin(scalar.rows(self.program, fragment, wanted, within)).await
                        }
                        verdict => Ok(if verdict == Some(false) { nothing() } else { within.clone() }),
                    }
                }
                _ if self.optimistic => Ok(within.clone()),
                (Filter::IsUnknown(operand), _) => {
                    let mut rows = self.rows(operand, true, within).await?;
                    rows.union_with(&self.rows(operand, false, within).await?);
                    if wanted {
                        rows.symmetric_difference_with(within);
                    }
                    Ok(rows)
                }
                (Filter::Comparison(_), _) => required(None),
            }
        }
        .boxed()
    }
}
