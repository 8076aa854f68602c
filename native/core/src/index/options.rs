//! The build options that each kind of index takes.

use crate::base::options::Options;
use crate::table::indexes::vector::has_pq;
use crate::table::indexes::{Method, Params, set};
use crate::{Result, analysis};

const DISTANCES: [&str; 3] = ["l2", "cosine", "dot"];

/// Takes a method's options out of `options`. Only those that were given are returned.
pub fn take_params(method: Method, options: &mut Options) -> Result<Params> {
    let mut params = Params::new();
    match method {
        Method::FullText => analysis::take_params(options, &mut params)?,
        Method::BTree => set(&mut params, "zone_size", options.count("zone_size")?),
        Method::ZoneMap => set(&mut params, "rows_per_zone", options.count("rows_per_zone")?),
        Method::RTree => set(&mut params, "page_size", options.count("page_size")?),
        Method::BloomFilter => {
            set(&mut params, "number_of_items", options.count("number_of_items")?);
            let probability = options.take("probability", "between 0 and 1", |text| {
                text.parse::<f64>().ok().filter(|p| *p > 0.0 && *p < 1.0)
            })?;
            set(&mut params, "probability", probability);
        }
        Method::Bitmap | Method::NGram | Method::LabelList => {}
        _ => vector_params(method, options, &mut params)?,
    }
    Ok(params)
}

fn vector_params(method: Method, options: &mut Options, params: &mut Params) -> Result<()> {
    set(params, "distance_type", options.choice("distance_type", &DISTANCES)?);
    let mut counts = vec!["num_partitions", "sample_rate", "max_iters"];
    if has_pq(method) {
        counts.push("num_sub_vectors");
        set(
            params,
            "num_bits",
            options.take("num_bits", "4 or 8", |bits| {
                bits.parse::<u8>().ok().filter(|bits| matches!(bits, 4 | 8))
            })?,
        );
    } else if method != Method::IvfFlat {
        set(params, "num_bits", options.number("num_bits", 8..=8)?);
    }
    if matches!(method, Method::IvfHnswPq | Method::IvfHnswSq) {
        counts.extend(["m", "ef_construction", "prefetch_distance"]);
        set(params, "max_level", options.number("max_level", 1..=64)?);
    }
    for name in counts {
        set(params, name, options.count(name)?);
    }
    Ok(())
}
