//! The macro that turns a message's declaration into a struct with both directions of its codec.

/// Declares structs whose fields read `name: Type [versions] = default`.
///
/// Without `[versions]` a field is in every version. Outside its versions it is not written, and
/// reads as its default.
macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty $([$versions:expr])? $(= $default:expr)?,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: messages!(@default $($default)?),)* }
            }
        }

        impl $crate::protocol::wire::Wire for $name {
            fn read(
                reader: &mut $crate::protocol::Reader,
            ) -> Result<Self, $crate::protocol::DecodeError> {
                let message = Self {$(
                    $field: match messages!(@has reader.version $(, $versions)?) {
                        true => reader.read()?,
                        false => messages!(@default $($default)?),
                    },
                )*};
                reader.skip_tags()?;
                Ok(message)
            }

            fn write(&self, writer: &mut $crate::protocol::wire::Writer) {
                $(if messages!(@has writer.version $(, $versions)?) {
                    self.$field.write(writer);
                })*
                writer.no_tags();
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@has $version:expr) => { true };
    (@has $version:expr, $versions:expr) => { ($versions).contains(&$version) };
}
