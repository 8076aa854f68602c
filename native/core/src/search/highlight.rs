//! `lance_highlight`: its options, and its one search.

use lancet_search::highlight::{Style, snippet};

use super::calls::Searches;
use super::columns::ANY_NAME;
use super::options::take_search;
use crate::Result;
use crate::analysis::sent;
use crate::base::options::Options;
use crate::proto::{AnalyseRow, Search, SearchColumn, Value, value};

const DEFAULT_LENGTH: usize = 200;

fn take_style(options: &mut Options) -> Result<Style> {
    let (pre_tag, post_tag) = (options.text("pre_tag"), options.text("post_tag"));
    if pre_tag.is_some() != post_tag.is_some() {
        return Err(options.error("give both pre_tag and post_tag, or neither"));
    }
    Ok(Style {
        escape: options.flag("escape")?.unwrap_or(true),
        pre_tag: pre_tag.unwrap_or("<b>".to_string()),
        post_tag: post_tag.unwrap_or("</b>".to_string()),
        max_length: options.count("max_length")?.unwrap_or(DEFAULT_LENGTH),
    })
}

pub fn highlight(request: &AnalyseRow) -> Result<Value> {
    let mut options = Options::parse("lance_highlight", request.options())?;
    options.refuse(&["max_expansions"], "leave it out, and every word within the distance is marked")?;
    options.refuse(&["weights"], "it marks one column")?;
    let (search, style) = (take_search(&mut options)?, take_style(&mut options)?);
    options.finish()?;
    let columns =
        vec![SearchColumn { path: None, analyser: request.analyser.clone(), name: ANY_NAME.into() }];
    let mut searches = Searches::default();
    searches.add(&Search { columns, query: request.query.clone(), ..search })?;
    let text = request.document.as_ref().and_then(sent).filter(|_| request.query.is_some());
    let Some(text) = text else { return Ok(Value::default()) };
    let (query, corpus) = (&searches.calls[0].query, &searches.corpora[0]);
    let marked = snippet(query, &corpus.patterns, &mut &*corpus.analyser, &text, &style);
    Ok(Value { kind: Some(value::Kind::Binary(marked.into_bytes())) })
}
