//! The macro that turns a message's declaration into a struct with both directions of its codec.

/// Declares structs whose fields read `name: Type [versions] = default`, in their order on the
/// wire.
///
/// For example, `leader_epoch: i32 [4..] = -1` is on the wire from version 4 on. In earlier
/// versions it is not written, and reads as −1. A field without `[versions]` is in every version.
///
/// A struct may be followed by `+ tag 0 name: Type;` for each tagged field, in rising order of
/// tags. A tagged field becomes an `Option`, which is `None` when the tag is absent.
macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty $([$versions:expr])? $(= $default:expr)?,)*
        }
        $(+ tag $tag:literal $tagged:ident: $tagged_type:ty;)*
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            $(pub $tagged: Option<$tagged_type>,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: messages!(@default $($default)?),)* $($tagged: None,)* }
            }
        }

        impl $crate::kafka::protocol::wire::Wire for $name {
            fn read(
                reader: &mut $crate::kafka::protocol::Reader,
            ) -> Result<Self, $crate::kafka::protocol::DecodeError> {
                let message = Self {
                    $($field: if messages!(@has reader.version $(, $versions)?) {
                        reader.read()?
                    } else {
                        messages!(@default $($default)?)
                    },)*
                    $($tagged: reader.find_tag($tag)?,)*
                };
                reader.skip_tags()?;
                Ok(message)
            }

            fn write(&self, writer: &mut $crate::kafka::protocol::wire::Writer) {
                $(if messages!(@has writer.version $(, $versions)?) {
                    self.$field.write(writer);
                })*
                writer.count_tags(0 $(+ u32::from(self.$tagged.is_some()))*);
                $(self.$tagged.iter().for_each(|value| writer.tag($tag, value));)*
            }

            $(messages!(@getter $field);)*
        }
    )*};
    (@getter throttle_time_ms) => {
        fn throttle_time_ms(&self) -> i32 {
            self.throttle_time_ms
        }
    };
    (@getter $other:ident) => {};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@has $version:expr) => { true };
    (@has $version:expr, $versions:expr) => { ($versions).contains(&$version) };
}

/// Lets a struct be null. On the wire it then follows a marker byte, which is `$null` for null and
/// 1 otherwise.
macro_rules! nullable {
    ($name:ident, $null:literal) => {
        impl $crate::kafka::protocol::wire::Wire for Option<$name> {
            fn read(
                reader: &mut $crate::kafka::protocol::Reader,
            ) -> Result<Self, $crate::kafka::protocol::DecodeError> {
                (reader.read::<i8>()? > $null).then(|| reader.read()).transpose()
            }

            fn write(&self, writer: &mut $crate::kafka::protocol::wire::Writer) {
                let marker: i8 = if self.is_some() { 1 } else { $null };
                marker.write(writer);
                self.iter().for_each(|value| value.write(writer));
            }
        }
    };
}
