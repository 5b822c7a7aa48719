//! Small real wheels, for uv to resolve and install.

use std::io::Write;
use std::path::{Path, PathBuf};

pub struct Wheel {
    name: String,
    version: String,
    metadata: String,
    files: Vec<(String, String)>,
}

impl Wheel {
    /// Its module, named like it, holds `VERSION`. Keep it off PyPI's names, or off PyPI.
    pub fn new(name: &str, version: &str) -> Wheel {
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        let name = name.replace('-', "_");
        let module = (format!("{name}/__init__.py"), format!("VERSION = {version:?}\n"));
        Wheel { name, version: version.to_owned(), metadata, files: vec![module] }
    }

    pub fn requires(self, requirement: &str) -> Wheel {
        self.header("Requires-Dist", requirement)
    }

    pub fn header(mut self, name: &str, value: &str) -> Wheel {
        self.metadata += &format!("{name}: {value}\n");
        self
    }

    /// Adds to its module.
    pub fn code(mut self, code: &str) -> Wheel {
        self.files[0].1 += &format!("{code}\n");
        self
    }

    pub fn file(mut self, path: &str, content: &str) -> Wheel {
        self.files.push((path.to_owned(), content.to_owned()));
        self
    }

    pub fn write(mut self, folder: &Path) -> PathBuf {
        let info = format!("{}-{}.dist-info", self.name, self.version);
        self.files.push((format!("{info}/METADATA"), self.metadata));
        self.files.push((
            format!("{info}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
        ));
        let record: String = self.files.iter().map(|(path, _)| format!("{path},,\n")).collect();
        self.files.push((format!("{info}/RECORD"), format!("{record}{info}/RECORD,,\n")));

        std::fs::create_dir_all(folder).unwrap();
        let path = folder.join(format!("{}-{}-py3-none-any.whl", self.name, self.version));
        let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
        let stored =
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        for (name, content) in self.files {
            archive.start_file(name, stored).unwrap();
            archive.write_all(content.as_bytes()).unwrap();
        }
        archive.finish().unwrap();
        path
    }

    /// Writes it where a simple index keeps it.
    pub fn publish(self, index: &Path) -> PathBuf {
        let folder = index.join(self.name.replace('_', "-"));
        self.write(&folder)
    }
}
