#include "graph/archive.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/limits.h"
#include "graph/node_kinds.h"
#include "graph/stored_tensors.h"
#include "graph/subgraph.h"
#include "graph/text.h"
#include "io/zip.h"

namespace rushlight::graph {
namespace {

constexpr std::string_view kVersionRecord = "rushlight_version";
constexpr std::string_view kEntriesRecord = "entries";
constexpr std::string_view kExtraFolder = "extra/";

// An editor may have changed the ends of the lines.
std::string_view without_final_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::string graph_record(int64_t entry) { return format_text("graphs/{}", entry); }

// These trust the passes that make them, and may change from one release to the next.
void check_no_plan(const Graph& graph) {
  constexpr auto kOfPlans = std::to_array<std::string_view>(
      {"prim::Attention", "prim::AutogradAdd", "prim::AutogradAnyNonZero", "prim::AutogradZero",
       "prim::ConformGradient", "prim::DifferentiableGraph", "prim::FusedKernel",
       "prim::FusionGroup", "prim::GradientOf", "prim::IsRowMajor", "prim::Outline",
       "prim::PackedConvolution", "prim::PackedLinear", "prim::ToRowMajor"});
  for (const Node* node : graph.block().all_nodes()) {
    check(std::ranges::find(kOfPlans, node->kind()) == kOfPlans.end(),
          "an archive cannot hold {}, which belongs in an optimised plan", node->kind());
  }
}

bool is_group(const Node* node) {
  return node->is("prim::DifferentiableGraph") || node->is("prim::FusionGroup");
}

// A group means what its subgraph means, and the reader's executor makes groups of its own.
std::shared_ptr<Graph> without_groups(const Graph& graph) {
  std::shared_ptr<Graph> plain = graph.copy();
  for (Node* node : plain->block().all_nodes()) {
    if (!is_group(node)) continue;
    const Descent descent;
    replace_with_graph(node, *without_groups(*node->get("Subgraph").graph()));
  }
  return plain;
}

bool suits(const Datum& value, Object::Role role) {
  if (role == Object::Role::Plain || value.is_none()) return true;
  return role == Object::Role::Module ? value.is(DatumKind::Object) : value.is_tensor();
}

// Entries refer only to earlier ones, so a reader meets no cycle and needs no recursion.
class Writer {
 public:
  explicit Writer(io::ZipWriter& zip) : zip_(zip), storages_(zip) {}

  int64_t number_of(const Datum& datum) {
    if (const auto found = numbers_.find(datum.identity()); found != numbers_.end())
      return found->second;
    const Descent descent;
    const auto number = [this](const Datum& part) { return number_of(part); };
    const std::string graph_text = datum.is(DatumKind::Graph) ? text_of(*datum.graph()) : "";
    const std::string line = stored_text(entry_for(datum), number);
    const int64_t own = std::ssize(kept_);
    if (datum.is(DatumKind::Graph)) zip_.add_deflated(graph_record(own), graph_text);
    entries += line + "\n";
    kept_.push_back(datum);
    return numbers_[datum.identity()] = own;
  }

  std::string entries;

 private:
  std::string text_of(const Graph& graph) {
    for (const Node* node : graph.block().all_nodes()) {
      if (!node->is("prim::PythonOp")) continue;
      fail(
          "cannot save a call to the Python function {}: script it, or mark it with jit.unused\n{}",
          node->get("name"), describe_place(*node));
    }
    if (std::ranges::any_of(graph.block().all_nodes(), is_group)) {
      return text_of(*without_groups(graph));
    }
    check_no_plan(graph);
    return stored_text(graph, [this](const Datum& part) { return number_of(part); });
  }

  static Datum object_entry(const Object& object) {
    Data attributes;
    for (const Object::Attribute& own : object.attributes()) {
      attributes.push_back(Datum::tuple(
          {own.name, to_text(own.type.without_facts()), static_cast<int>(own.role), own.value}));
    }
    Data methods;
    for (const auto& [name, method] : object.methods) {
      const auto graph = std::const_pointer_cast<Graph>(method->graph().shared_from_this());
      methods.push_back(Datum::tuple({name, graph, Datum::list(method->defaults())}));
    }
    return Datum::tuple(
        {"object", object.type().name(), Datum::list(attributes), Datum::list(methods)});
  }

  Datum entry_for(const Datum& datum) {
    if (datum.is_tensor()) return storages_.entry_for(datum.tensor());
    if (datum.is(DatumKind::Object)) return object_entry(datum.object());
    check(datum.is(DatumKind::Graph), "a module that holds a {} cannot be saved",
          annotation_of(type_of(datum)));
    return Datum::tuple({"graph"});
  }

  io::ZipWriter& zip_;
  TensorWriter storages_;
  std::unordered_map<const void*, int64_t> numbers_;
  Data kept_;
};

class Reader {
 public:
  Reader(const io::ZipReader& zip, const std::string& folder)
      : zip_(zip), folder_(folder), storages_(zip, folder) {}

  Ref<Object> read_all() {
    const std::string text = zip_.read(folder_ + std::string(kEntriesRecord));
    for (std::string_view rest = without_final_space(text); !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      try {
        depth_ = 0;
        entries_.push_back(read(parse_stored_datum(line, [this](int64_t n) { return entry(n); })));
        depths_.push_back(depth_);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::OutOfMemory) throw;
        fail("the archive is damaged at line {} of '{}': {}", entries_.size() + 1, kEntriesRecord,
             error.what());
      }
    }
    check(!entries_.empty() && entries_.back().is(DatumKind::Object),
          "the archive holds no module");
    return Ref<Object>(&entries_.back().object());
  }

 private:
  Datum entry(int64_t number) {
    check(number >= 0 && number < std::ssize(entries_), "there is no earlier entry @{}", number);
    depth_ = std::max(depth_, depths_[number] + 1);
    check(depth_ <= kMaxNesting, "modules or graphs are nested more than {} deep", kMaxNesting);
    return entries_[number];
  }

  static Ref<Object> read_object(const Datum& entry) {
    const Data& fields = fields_of(entry, 4);
    auto object = make_ref<Object>(fields[1].text());
    for (const Datum& attribute : fields[2].items()) {
      const Data& own = fields_of(attribute, 4);
      const int64_t role = own[2].integer();
      check(role >= 0 && role <= static_cast<int>(Object::Role::Module), "there is no role {}",
            role);
      check(suits(own[3], static_cast<Object::Role>(role)),
            "the value of '{}' does not suit the role {}", own[0].text(), role);
      object->add(
          {own[0].text(), parse_type(own[1].text()), static_cast<Object::Role>(role), own[3]});
    }
    for (const Datum& method : fields[3].items()) {
      const Data& own = fields_of(method, 3);
      check(!own[1].graph()->inputs().empty(), "the method '{}' does not take its object",
            own[0].text());
      object->methods[own[0].text()] =
          std::make_shared<Routine>(own[0].text(), own[1].graph(), own[2].items());
    }
    return object;
  }

  Datum read(const Datum& entry) {
    check(!entry.items().empty(), "an entry cannot be empty");
    const std::string& kind = entry.items()[0].text();
    if (kind == "object") return read_object(entry);
    if (kind != "graph") return storages_.tensor_from(entry);
    const std::string record = graph_record(std::ssize(entries_));
    try {
      const std::shared_ptr<Graph> graph = parse_stored_graph(
          zip_.read(folder_ + record), [this](int64_t n) { return this->entry(n); });
      check_no_plan(*graph);
      limit_.enforce(*graph);
      return graph;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::OutOfMemory) throw;
      fail("in '{}', {}", record, error.what());
    }
  }

  const io::ZipReader& zip_;
  std::string folder_;
  TensorReader storages_;
  Data entries_;
  SizeLimit limit_;
  // How deep each entry refers, and how deep the one being read does so far.
  std::vector<int> depths_;
  int depth_ = 0;
};

// Empty, unless somebody has unzipped the archive and zipped its folder.
std::string folder_of(const io::ZipReader& zip) {
  if (zip.records().contains(kVersionRecord)) return {};
  bool is_pytorchs = false;
  for (const auto& record : zip.records()) {
    const std::string& name = record.first;
    const std::string folder = name.substr(0, name.rfind('/') + 1);
    if (name.substr(folder.size()) == kVersionRecord) return folder;
    is_pytorchs |= name.substr(folder.size()) == "constants.pkl";
  }
  check(!is_pytorchs,
        "this is an archive of PyTorch's, which only Python can read: open it with "
        "rushlight.jit.load, and save it again");
  fail("this zip file is no saved module: if it is a checkpoint, open it with torch.load");
}

void check_version(std::string_view version) {
  if (version.starts_with("\xEF\xBB\xBF")) version.remove_prefix(3);
  check(without_final_space(version) == std::to_string(kArchiveVersion),
        "the archive has format version {}, but this Rushlight reads up to {}: upgrade it",
        version.substr(0, std::min<size_t>(version.find('\n'), 20)), kArchiveVersion);
}

}  // namespace

void save(const Object& module, io::Sink& sink, const ExtraFiles& extra) {
  io::ZipWriter zip(sink);
  zip.add(kVersionRecord, format_text("{}\n", kArchiveVersion));
  Writer writer(zip);
  writer.number_of(Ref<Object>(const_cast<Object*>(&module)));
  zip.add_deflated(kEntriesRecord, writer.entries);
  for (const auto& [name, contents] : extra) zip.add(std::string(kExtraFolder) + name, contents);
  zip.finish();
  sink.commit();
}

Ref<Object> load(const std::shared_ptr<io::Source>& source, ExtraFiles* extra) {
  if (!io::starts_as_zip(*source))
    fail("this is no saved module, but {}", io::describe_contents(*source));
  const io::ZipReader zip(source);
  const std::string folder = folder_of(zip);
  check_version(zip.read(folder + std::string(kVersionRecord)));
  Ref<Object> module = Reader(zip, folder).read_all();
  link_calls(*module);
  const std::string extra_folder = folder + std::string(kExtraFolder);
  for (const auto& record : zip.records()) {
    const std::string& name = record.first;
    if (extra && name.starts_with(extra_folder))
      (*extra)[name.substr(extra_folder.size())] = zip.read(name);
  }
  return module;
}

Ref<Object> load(const std::string& path) { return load(io::open_file(path)); }

}  // namespace rushlight::graph
