//! `lance_tokenize`: the terms that an analyser makes of a text.

use std::sync::Arc;

use super::analyser::{Analyser, sent};
use super::defaults::complete;
use super::take_params;
use crate::Result;
use crate::base::options::Options;
use crate::proto::{AnalyseRow, Value, Values, value};
use crate::table::indexes::Params;

/// The analyser of an index that was created with these options.
fn analyser_with(text: &str) -> Result<Arc<Analyser>> {
    let mut options = Options::parse("lance_tokenize", text)?;
    let mut params = Params::new();
    take_params(&mut options, &mut params)?;
    let params = complete(params).map_err(|error| options.error(error))?;
    options.finish()?;
    Analyser::parse(&serde_json::Value::Object(params).to_string())
}

pub fn tokenize(request: &AnalyseRow) -> Result<Value> {
    let analyser = match &request.options {
        Some(options) => analyser_with(options)?,
        None => Analyser::parse(&request.analyser)?,
    };
    let Some(text) = request.document.as_ref().and_then(sent) else { return Ok(Value::default()) };
    let mut values = Vec::new();
    analyser
        .each_token(&text, |token| values.push(Value { kind: Some(value::Kind::Binary(token.text.into())) }));
    Ok(Value { kind: Some(value::Kind::List(Values { values })) })
}
