//! Calls in Thrift's binary protocol. A struct keeps the fields that it does not know, so it can be sent back whole.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter};
use std::net::TcpStream;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier,
    TMapIdentifier, TMessageIdentifier, TMessageType, TOutputProtocol, TType,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

use super::Pairs;

const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub enum Value {
    Bool(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(Vec<u8>),
    Struct(Struct),
    /// Its own type, which is a list or a set, and that of its elements.
    List(TType, TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

/// By field id.
#[derive(Clone, Default)]
pub struct Struct(pub BTreeMap<i16, Value>);

impl Struct {
    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.0.insert(id, value.into());
        self
    }

    pub fn text(&self, id: i16) -> Option<&str> {
        self.0.get(&id)?.text()
    }

    pub fn child(&self, id: i16) -> Self {
        if let Some(Value::Struct(child)) = self.0.get(&id) { child.clone() } else { Self::default() }
    }

    pub fn texts(&self, id: i16) -> Vec<String> {
        let Some(Value::List(_, _, values)) = self.0.get(&id) else { return Vec::new() };
        values.iter().filter_map(Value::text).map(str::to_string).collect()
    }

    pub fn pairs(&self, id: i16) -> Pairs {
        let Some(Value::Map(_, _, pairs)) = self.0.get(&id) else { return Pairs::new() };
        pairs.iter().filter_map(|(key, value)| Some((key.text()?.into(), value.text()?.into()))).collect()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Struct> for Value {
    fn from(fields: Struct) -> Self {
        Self::Struct(fields)
    }
}

impl From<Pairs> for Value {
    fn from(pairs: Pairs) -> Self {
        let pairs = pairs.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into()));
        Self::Map(TType::String, TType::String, pairs.collect())
    }
}

impl Value {
    fn text(&self) -> Option<&str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::Byte(_) => TType::I08,
            Self::Short(_) => TType::I16,
            Self::Int(_) => TType::I32,
            Self::Long(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Text(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(kind, ..) => *kind,
            Self::Map(..) => TType::Map,
        }
    }

    /// In the binary protocol only a struct has an end, and a set is written as a list is.
    fn write(&self, out: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(flag) => out.write_bool(*flag),
            Self::Byte(number) => out.write_i8(*number),
            Self::Short(number) => out.write_i16(*number),
            Self::Int(number) => out.write_i32(*number),
            Self::Long(number) => out.write_i64(*number),
            Self::Double(number) => out.write_double(*number),
            Self::Text(bytes) => out.write_bytes(bytes),
            Self::Struct(fields) => {
                for (id, value) in &fields.0 {
                    out.write_field_begin(&TFieldIdentifier::new("", value.kind(), *id))?;
                    value.write(out)?;
                }
                out.write_field_stop()
            }
            Self::List(_, element, values) => {
                out.write_list_begin(&TListIdentifier::new(*element, values.len() as i32))?;
                values.iter().try_for_each(|value| value.write(out))
            }
            Self::Map(key, value, pairs) => {
                out.write_map_begin(&TMapIdentifier::new(*key, *value, pairs.len() as i32))?;
                pairs.iter().try_for_each(|(key, value)| key.write(out).and_then(|()| value.write(out)))
            }
        }
    }

    fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        let malformed =
            || new_protocol_error(ProtocolErrorKind::InvalidData, "the reply is not a metastore's");
        Ok(match kind {
            _ if depth > MAX_DEPTH => return Err(malformed()),
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::Byte(input.read_i8()?),
            TType::I16 => Self::Short(input.read_i16()?),
            TType::I32 => Self::Int(input.read_i32()?),
            TType::I64 => Self::Long(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Text(input.read_bytes()?),
            TType::Struct => Self::Struct(read_struct(input, depth)?),
            TType::List | TType::Set => {
                let list = input.read_list_begin()?;
                let values = (0..list.size).map(|_| Self::read(input, list.element_type, depth + 1));
                Self::List(kind, list.element_type, values.collect::<thrift::Result<_>>()?)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let (key, value) = map.key_type.zip(map.value_type).ok_or_else(malformed)?;
                let pairs = (0..map.size)
                    .map(|_| Ok((Self::read(input, key, depth + 1)?, Self::read(input, value, depth + 1)?)));
                Self::Map(key, value, pairs.collect::<thrift::Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }
}

fn read_struct(input: &mut dyn TInputProtocol, depth: usize) -> thrift::Result<Struct> {
    let mut fields = Struct::default();
    loop {
        let field = input.read_field_begin()?;
        let Some(id) = field.id.filter(|_| field.field_type != TType::Stop) else { return Ok(fields) };
        fields.0.insert(id, Value::read(input, field.field_type, depth + 1)?);
    }
}

/// It blocks. Field 0 of the reply is the result, and any other one of the method's exceptions.
pub fn call(socket: &TcpStream, method: &str, arguments: Struct) -> thrift::Result<Struct> {
    let mut out = TBinaryOutputProtocol::new(BufWriter::new(socket), true);
    out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 1))?;
    Value::Struct(arguments).write(&mut out)?;
    out.flush()?;
    let mut input = TBinaryInputProtocol::new(BufReader::new(socket), true);
    match input.read_message_begin()?.message_type {
        TMessageType::Exception => {
            Err(thrift::Error::read_application_error_from_in_protocol(&mut input)?.into())
        }
        _ => read_struct(&mut input, 0),
    }
}
