//! Changes every string and map key of a value, so a field added to the model is covered from the start.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::{Serialize, forward_to_deserialize_any};
use serde_json::Value;

pub fn all_text<T: Serialize + DeserializeOwned>(
    data: &T,
    change: &dyn Fn(&str) -> String,
) -> serde_json::Result<T> {
    T::deserialize(Rewriting { value: serde_json::to_value(data)?, change })
}

/// Reads a value back with its text changed, and its field names, variants and times as they are.
struct Rewriting<'a> {
    value: Value,
    change: &'a dyn Fn(&str) -> String,
}

impl Rewriting<'_> {
    fn entries<'de, V: Visitor<'de>>(self, change_keys: bool, visitor: V) -> serde_json::Result<V::Value> {
        let Rewriting { value, change } = self;
        let Value::Object(entries) = value else { return value.deserialize_any(visitor) };
        let entries = entries
            .into_iter()
            .map(|(key, value)| (if change_keys { change(&key) } else { key }, Rewriting { value, change }));
        visitor.visit_map(MapDeserializer::new(entries))
    }
}

impl<'de> Deserializer<'de> for Rewriting<'_> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        let change = self.change;
        match self.value {
            Value::String(text) => visitor.visit_string(change(&text)),
            Value::Array(items) => visitor
                .visit_seq(SeqDeserializer::new(items.into_iter().map(|value| Rewriting { value, change }))),
            Value::Object(_) => self.entries(true, visitor),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// JSON has no infinity, and writes null for it.
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_f64(self.value.as_f64().unwrap_or(f64::MAX))
    }

    /// Only timestamps ask for this; a `String` does not.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        self.value.deserialize_str(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        self.entries(false, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        self.value.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 char string bytes byte_buf unit unit_struct newtype_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, serde_json::Error> for Rewriting<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
