//! Vector indexes: their options, and the model that all segments of one share.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, Float32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type};
use lance::index::DatasetIndexInternalExt;
use lance::index::vector::VectorIndexParams;
use lance::index::vector::ivf::{IVFIndex, build_ivf_model};
use lance::index::vector::pq::build_pq_model;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::pb::vector_index_details::Compression;
use lance_index::pb::{VectorIndexDetails, VectorMetricType};
use lance_index::vector::hnsw::builder::HnswBuildParams;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::pq::PQBuildParams;
use lance_index::vector::quantizer::Quantizer;
use lance_index::vector::sq::builder::SQBuildParams;
use lance_linalg::distance::DistanceType;
use lance_table::format::IndexMetadata;
use lancet_vector::Metric;
use prost::Message;

use super::{Definition, Method, Params, set};
use crate::base::error::required;
use crate::table::Snapshot;
use crate::{Error, Result};

pub(super) const DETAILS: &str = "VectorIndexDetails";

/// Options that Lance's details keep only as hints, and their keys there. It has no key for the first.
const HINTS: [(&str, &str); 4] = [
    ("num_partitions", "lancet.ivf.num_partitions"),
    ("sample_rate", "lance.ivf.sample_rate"),
    ("max_iters", "lance.ivf.max_iters"),
    ("prefetch_distance", "lance.hnsw.prefetch_distance"),
];

/// Empty for any other kind of index.
#[derive(Clone, Default)]
pub struct Model {
    pub centroids: Vec<f32>,
    pub codebook: Vec<f32>,
}

/// `None` for Hamming distances.
pub fn metric(distance: DistanceType) -> Option<Metric> {
    match distance {
        DistanceType::L2 => Some(Metric::L2),
        DistanceType::Cosine => Some(Metric::Cosine),
        DistanceType::Dot => Some(Metric::Dot),
        DistanceType::Hamming => None,
    }
}

pub fn has_pq(method: Method) -> bool {
    matches!(method, Method::IvfPq | Method::IvfHnswPq)
}

fn shape(stored: &DataType) -> Result<(usize, DataType)> {
    match stored {
        DataType::FixedSizeList(element, size) if element.data_type().is_floating() => {
            Ok((*size as usize, element.data_type().clone()))
        }
        _ => Err(Error::invalid(
            "it must be a vector: an ARRAY<FLOAT>, and inside a struct or in the LEGACY format, one created with the table property '<column>.arrow.fixed-size-list.size'",
        )),
    }
}

pub fn check(stored: &Field, definition: &mut Definition) -> Result<()> {
    let (dimension, _) = shape(stored.data_type())?;
    if has_pq(definition.method) {
        let fitting =
            [16, 8].into_iter().find(|width| dimension % width == 0).map_or(1, |width| dimension / width);
        let pieces = definition.number("num_sub_vectors").unwrap_or(fitting);
        if dimension % pieces != 0 {
            return Err(Error::invalid(format!("num_sub_vectors must divide the dimension, {dimension}")));
        }
        set(&mut definition.params, "num_sub_vectors", Some(pieces));
    }
    Ok(())
}

fn details(segment: &IndexMetadata) -> Option<VectorIndexDetails> {
    VectorIndexDetails::decode(segment.index_details.as_ref()?.value.as_slice()).ok()
}

pub(super) fn method_of(segment: &IndexMetadata) -> Option<Method> {
    let details = details(segment)?;
    match (details.compression?, details.hnsw_index_config.is_some()) {
        (Compression::Flat(_), false) => Some(Method::IvfFlat),
        (Compression::Pq(_), false) => Some(Method::IvfPq),
        (Compression::Sq(_), false) => Some(Method::IvfSq),
        (Compression::Pq(_), true) => Some(Method::IvfHnswPq),
        (Compression::Sq(_), true) => Some(Method::IvfHnswSq),
        _ => None,
    }
}

pub fn distance_of(segment: &IndexMetadata) -> Option<&'static str> {
    let is_vector = segment.index_details.as_ref()?.type_url.ends_with(DETAILS);
    Some(match details(segment).filter(|_| is_vector)?.metric_type() {
        VectorMetricType::L2 => "l2",
        VectorMetricType::Cosine => "cosine",
        VectorMetricType::Dot => "dot",
        VectorMetricType::Hamming => "hamming",
    })
}

pub(super) fn params_of(segment: &IndexMetadata) -> Result<Params> {
    let details = required(details(segment))?;
    let mut params = Params::new();
    set(&mut params, "distance_type", distance_of(segment));
    for (name, key) in HINTS {
        set(&mut params, name, details.runtime_hints.get(key).and_then(|hint| hint.parse::<u64>().ok()));
    }
    match details.compression {
        Some(Compression::Pq(pq)) => {
            set(&mut params, "num_bits", Some(pq.num_bits));
            set(&mut params, "num_sub_vectors", Some(pq.num_sub_vectors));
        }
        Some(Compression::Sq(sq)) => set(&mut params, "num_bits", Some(sq.num_bits)),
        _ => {}
    }
    if let Some(hnsw) = details.hnsw_index_config {
        set(&mut params, "m", Some(hnsw.max_connections));
        set(&mut params, "ef_construction", Some(hnsw.construction_ef));
        set(&mut params, "max_level", Some(hnsw.max_level).filter(|level| *level > 0));
    }
    Ok(params)
}

impl Definition {
    pub fn number(&self, name: &str) -> Option<usize> {
        self.params.get(name)?.as_u64().map(|number| number as usize)
    }

    pub fn distance(&self) -> Result<DistanceType> {
        Ok(DistanceType::try_from(
            self.params.get("distance_type").and_then(|name| name.as_str()).unwrap_or("l2"),
        )?)
    }

    /// The dimension, and the type of each number.
    pub fn shape(&self, snapshot: &Snapshot) -> Result<(usize, DataType)> {
        shape(&required(snapshot.dataset.schema().field_by_id(self.field_id))?.data_type())
    }

    /// The number of partitions to train, the sampled rows for each, and the most rounds.
    pub fn training(&self, snapshot: &Snapshot) -> (usize, usize, usize) {
        let partitions =
            self.number("num_partitions").unwrap_or(snapshot.live_rows().isqrt().max(1) as usize);
        let IvfBuildParams { sample_rate, max_iters, .. } = self.ivf(partitions);
        (partitions, sample_rate, max_iters)
    }

    fn centroids(&self, snapshot: &Snapshot, values: &[f32]) -> Result<Arc<FixedSizeListArray>> {
        let (dimension, element) = self.shape(snapshot)?;
        let values = cast(&Float32Array::from(values.to_vec()), &element)?;
        let field = Arc::new(Field::new_list_field(element, true));
        Ok(Arc::new(FixedSizeListArray::try_new(field, dimension as i32, values, None)?))
    }

    fn ivf(&self, partitions: usize) -> IvfBuildParams {
        let defaults = IvfBuildParams::new(partitions);
        let sample_rate = self.number("sample_rate").unwrap_or(defaults.sample_rate);
        IvfBuildParams {
            sample_rate,
            max_iters: self.number("max_iters").unwrap_or(defaults.max_iters),
            ..defaults
        }
    }

    fn pq(&self) -> PQBuildParams {
        let defaults = PQBuildParams::new(
            self.number("num_sub_vectors").unwrap_or(1),
            self.number("num_bits").unwrap_or(8),
        );
        PQBuildParams {
            max_iters: self.number("max_iters").unwrap_or(defaults.max_iters),
            sample_rate: self.number("sample_rate").unwrap_or(defaults.sample_rate),
            ..defaults
        }
    }

    pub(super) fn vector_params(&self, snapshot: &Snapshot, model: &Model) -> Result<VectorIndexParams> {
        let (dimension, element) = self.shape(snapshot)?;
        let (mut ivf, mut pq) = (self.ivf((model.centroids.len() / dimension).max(1)), self.pq());
        if !model.centroids.is_empty() {
            ivf.centroids = Some(self.centroids(snapshot, &model.centroids)?);
            pq.codebook = Some(cast(&Float32Array::from(model.codebook.clone()), &element)?);
        } else {
            ivf.num_partitions = None;
        }
        let defaults = HnswBuildParams::default();
        let hnsw = HnswBuildParams {
            max_level: self.number("max_level").map_or(defaults.max_level, |level| level as u16),
            m: self.number("m").unwrap_or(defaults.m),
            ef_construction: self.number("ef_construction").unwrap_or(defaults.ef_construction),
            prefetch_distance: self.number("prefetch_distance").or(defaults.prefetch_distance),
        };
        let (distance, sq) = (self.distance()?, SQBuildParams::default());
        let mut params = match self.method {
            Method::IvfPq => VectorIndexParams::with_ivf_pq_params(distance, ivf, pq),
            Method::IvfSq => VectorIndexParams::with_ivf_sq_params(distance, ivf, sq),
            Method::IvfHnswPq => VectorIndexParams::with_ivf_hnsw_pq_params(distance, ivf, hnsw, pq),
            Method::IvfHnswSq => VectorIndexParams::with_ivf_hnsw_sq_params(distance, ivf, hnsw, sq),
            _ => VectorIndexParams::with_ivf_flat_params(distance, ivf),
        };
        let hints =
            HINTS.iter().filter_map(|(name, key)| Some((key.to_string(), self.number(name)?.to_string())));
        params.runtime_hints.extend(hints);
        Ok(params)
    }
}

fn floats(values: &ArrayRef) -> Result<Vec<f32>> {
    Ok(cast(values, &DataType::Float32)?.as_primitive::<Float32Type>().values().to_vec())
}

impl Model {
    /// Has Lance train the codebook, and the centroids unless they are given.
    pub async fn complete(
        snapshot: &Snapshot,
        definition: &Definition,
        centroids: Option<Vec<f32>>,
    ) -> Result<Self> {
        let (column, distance, (dimension, _)) =
            (definition.column(snapshot)?, definition.distance()?, definition.shape(snapshot)?);
        let centroids = centroids.map(|values| definition.centroids(snapshot, &values)).transpose()?;
        let params = IvfBuildParams { centroids, ..definition.ivf(definition.training(snapshot).0) };
        let too_few = |error: lance::Error| {
            Error::invalid(format!(
                "cannot train the vector index; with few rows, lower num_partitions or use ivf_flat: {}",
                Error::from(error)
            ))
        };
        let progress = lance_index::progress::noop_progress();
        let ivf = Box::pin(build_ivf_model(
            &snapshot.dataset,
            &column,
            dimension,
            distance,
            &params,
            None,
            progress,
        ))
        .await
        .map_err(too_few)?;
        let mut model =
            Self { centroids: floats(required(ivf.centroids_array())?.values())?, codebook: Vec::new() };
        if has_pq(definition.method) {
            // Lance quantises residuals for every distance but the dot product.
            let residuals = (distance != DistanceType::Dot).then_some(&ivf);
            let pq = Box::pin(build_pq_model(
                &snapshot.dataset,
                &column,
                dimension,
                distance,
                &definition.pq(),
                residuals,
            ))
            .await
            .map_err(too_few)?;
            model.codebook = floats(pq.codebook.values())?;
        }
        Ok(model)
    }

    /// The one that a segment was built with.
    pub async fn of(snapshot: &Snapshot, definition: &Definition, segment: &IndexMetadata) -> Result<Self> {
        let opened = snapshot
            .dataset
            .open_vector_index(&definition.column(snapshot)?, &segment.uuid, &NoOpMetricsCollector)
            .await?;
        if opened.as_any().is::<IVFIndex>() {
            return Err(Error::unsupported(format!(
                "index '{}' has a legacy layout, so it cannot be extended; replace it with CREATE INDEX",
                segment.name
            )));
        }
        let codebook = if let Quantizer::Product(pq) = opened.quantizer() {
            floats(pq.codebook.values())?
        } else {
            Vec::new()
        };
        Ok(Self { centroids: floats(required(opened.ivf_model().centroids_array())?.values())?, codebook })
    }
}

pub async fn partitions(snapshot: &Snapshot, column: &str, segment: &IndexMetadata) -> Result<usize> {
    Ok(snapshot
        .dataset
        .open_vector_index(column, &segment.uuid, &NoOpMetricsCollector)
        .await?
        .total_partitions())
}
