//! The index type of each of the analyser's tables.

memline_ids::index_types! {
    /// One of the files analysed, in the order in which they were given.
    pub FileId;
    /// A node of the call graph. The functions of the files come first, by file and address.
    pub FunctionId;
}
