mod bisect;
mod fix;
mod planted;
