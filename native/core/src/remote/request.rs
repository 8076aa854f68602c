//! Turns a scan into a `queryTable` request, or says why the server cannot express it.

use lance_core::datatypes::format_field_path;
use lance_namespace::models::{
    BooleanQuery, FtsQuery, MatchQuery, MultiMatchQuery, PhraseQuery, QueryTableRequest,
    QueryTableRequestColumns, QueryTableRequestFullTextQuery, StructuredFtsQuery,
};

use super::filter;
use crate::base::error::required;
use crate::proto::hidden_column::Kind as Hidden;
use crate::proto::predicate::Kind;
use crate::proto::{ColumnPath, Field, Nearest, Predicate, ScanSpec, Search, search};
use crate::scan::{essential, ranking};
use crate::search::SearchOptions;
use crate::{Error, Result};

fn lance_path(path: Option<&ColumnPath>) -> Option<String> {
    Some(format_field_path(&path?.names.iter().map(String::as_str).collect::<Vec<_>>()))
}

fn any_of(mut queries: Vec<FtsQuery>) -> FtsQuery {
    match queries.len() {
        1 => queries.remove(0),
        _ => FtsQuery {
            boolean: Some(Box::new(BooleanQuery { should: queries, ..Default::default() })),
            ..Default::default()
        },
    }
}

fn structured(search: &Search) -> Result<FtsQuery> {
    let options = SearchOptions::of(search)?;
    if search.kind() == search::Kind::Query || options.is_beyond_lance() {
        return Err(Error::unsupported(
            "it has no query strings, synonyms, weights, combined_fields, k1 or b",
        ));
    }
    let terms = String::from_utf8(search.query().to_vec())
        .map_err(|_| Error::invalid("the query is not valid UTF-8"))?;
    let mut columns = search.columns.iter().map(|column| lance_path(column.path.as_ref()));
    if search.kind() == search::Kind::Phrase {
        let column = columns.next().filter(|_| search.columns.len() == 1);
        let column = column.ok_or_else(|| Error::unsupported("it takes a phrase in one column only"))?;
        let phrase = PhraseQuery { column, terms, slop: Some(options.slop as i32) };
        return Ok(FtsQuery { phrase: Some(Box::new(phrase)), ..Default::default() });
    }
    let fuzziness =
        options.fixed_fuzziness().ok_or_else(|| Error::unsupported("it has no fuzziness=auto"))?;
    let query = MatchQuery {
        terms,
        boost: Some(options.boost as f32),
        operator: Some(if options.all_terms { "AND" } else { "OR" }.to_string()),
        fuzziness: Some(fuzziness.into()),
        prefix_length: Some(options.prefix_length as i32),
        max_expansions: options.max_expansions.map(|cap| cap as i32),
        column: None,
    };
    let mut match_queries: Vec<_> = columns.map(|column| MatchQuery { column, ..query.clone() }).collect();
    Ok(match match_queries.len() {
        1 => FtsQuery { r#match: match_queries.pop().map(Box::new), ..Default::default() },
        _ => {
            FtsQuery { multi_match: Some(Box::new(MultiMatchQuery { match_queries })), ..Default::default() }
        }
    })
}

/// The searches of a predicate that is one search, or an OR of searches alone.
fn alternatives(predicate: &Predicate) -> Option<Vec<&Search>> {
    match predicate.kind.as_ref()? {
        Kind::Search(search) => Some(vec![search]),
        Kind::Any(junction) => {
            Some(junction.operands.iter().map(alternatives).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

/// A scan's filters, sorted into what the server's query and its filter take.
#[derive(Default)]
struct Conditions<'a> {
    query: BooleanQuery,
    /// What the server's score sums.
    scored: Vec<&'a Search>,
    filters: Vec<String>,
}

impl<'a> Conditions<'a> {
    fn add(&mut self, predicate: &'a Predicate, fields: &[Field]) -> Result<()> {
        let negated = match &predicate.kind {
            Some(Kind::All(junction)) => {
                return junction.operands.iter().try_for_each(|operand| self.add(operand, fields));
            }
            Some(Kind::Negation(operand)) => alternatives(operand),
            _ => None,
        };
        if let Some(searches) = alternatives(predicate) {
            self.query
                .must
                .push(any_of(searches.iter().map(|search| structured(search)).collect::<Result<_>>()?));
            self.scored.extend(searches);
        } else if let Some([search]) = negated.as_deref()
            && let ([column], Some(_)) = (&search.columns[..], &search.query)
        {
            self.query.must_not.push(structured(search)?);
            // A search of NULL text is NULL, and so is its negation.
            self.filters
                .push(format!("{} IS NOT NULL", filter::identifier(&required(column.path.as_ref())?.names)));
        } else {
            self.filters.push(filter::text(predicate, fields)?);
        }
        Ok(())
    }
}

/// Whether the server can express this predicate as one of a scan's filters.
pub fn is_expressible(predicate: &Predicate, fields: &[Field]) -> bool {
    Conditions::default().add(predicate, fields).is_ok()
}

fn set_nearest(request: &mut QueryTableRequest, nearest: &Nearest) {
    let count = |count: Option<u32>| count.map(|count| count as i32);
    request.vector.single_vector = Some(nearest.vector.clone());
    request.vector_column = lance_path(nearest.column.as_ref());
    request.distance_type = nearest.distance_type.clone();
    (request.nprobes, request.ef) = (count(nearest.nprobes), count(nearest.ef));
    // With a factor, the server too measures the stored vectors.
    request.refine_factor = count(nearest.refine_factor).or(Some(1));
    (request.lower_bound, request.upper_bound) = (nearest.lower_bound, nearest.upper_bound);
    (request.bypass_vector_index, request.fast_search) =
        (Some(nearest.bypass_index), Some(nearest.fast_search));
}

/// A request for `columns` of the scan's rows, still without `k`. `fields` are the table's.
pub fn convert(spec: &ScanSpec, fields: &[Field], columns: &[&str]) -> Result<QueryTableRequest> {
    let mut conditions = Conditions::default();
    essential(&spec.filters).try_for_each(|predicate| conditions.add(predicate, fields))?;
    let Conditions { mut query, scored, filters } = conditions;
    let column_names = Some(columns.iter().map(|name| format_field_path(&[name])).collect());
    let mut request = QueryTableRequest {
        columns: Some(Box::new(QueryTableRequestColumns { column_names, column_aliases: None })),
        filter: (!filters.is_empty()).then(|| filters.join(" AND ")),
        prefilter: Some(true),
        ..Default::default()
    };
    for column in &spec.hidden {
        let times =
            |searches: &[&Search], search: &Search| searches.iter().filter(|other| **other == search).count();
        let problem = match required(column.kind.as_ref())? {
            Hidden::Predicate(_) => "it cannot return a condition as a column",
            Hidden::Explanation(_) => "it cannot explain a score",
            Hidden::Blob(_) => "it cannot refer to a blob",
            Hidden::Score(score) => {
                let own: Vec<_> = score.searches.iter().collect();
                if own.len() == scored.len()
                    && own.iter().all(|search| times(&own, search) == times(&scored, search))
                {
                    continue;
                }
                "its score would sum other searches than _score does"
            }
            Hidden::Distance(_) if ranking(spec).is_none() => {
                "it needs k for a vector search, and Spark has a filter left to apply first"
            }
            Hidden::Distance(_) if query != BooleanQuery::default() => {
                "it cannot filter a vector search by a text search"
            }
            Hidden::Distance(nearest) => {
                set_nearest(&mut request, nearest);
                continue;
            }
        };
        return Err(Error::unsupported(problem));
    }
    let query = match (query.must.len(), query.must_not.len()) {
        (0, 0) => return Ok(request),
        (0, _) => return Err(Error::unsupported("it takes NOT of a search only beside another search")),
        (1, 0) => query.must.remove(0),
        _ => FtsQuery { boolean: Some(Box::new(query)), ..Default::default() },
    };
    let structured_query = Some(Box::new(StructuredFtsQuery { query: Box::new(query) }));
    request.full_text_query =
        Some(Box::new(QueryTableRequestFullTextQuery { string_query: None, structured_query }));
    Ok(request)
}
