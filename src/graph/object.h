// Compiled functions, and the modules that hold them as methods beside their attributes.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "graph/executor.h"
#include "graph/operators.h"

namespace rushlight::graph {

// A function or a method. A method's first input is its object. The graph has one output.
class Routine {
 public:
  // The signature comes from the graph's inputs and their names. `defaults` are for the last ones.
  Routine(std::string name, std::shared_ptr<Graph> graph, const Data& defaults = {});

  const std::string& name() const { return name_; }
  const Graph& graph() const { return *graph_; }
  // For a pass: drops the plans, so that the next call runs the edited graph.
  const std::shared_ptr<Graph>& graph_to_edit() const;
  const Data& defaults() const { return defaults_; }
  Signature signature() const;
  const Executor& executor() const { return executor_; }
  std::shared_ptr<Routine> copy() const;

  // Fills in defaults, and raises TypeError for an argument of the wrong type.
  Datum operator()(Data arguments) const;

 private:
  std::string name_;
  std::shared_ptr<Graph> graph_;
  Data defaults_;
  Executor executor_;
};

// A module, or an instance of a scripted class. Each has its own attributes and methods.
class Object final : public RefCounted {
 public:
  enum class Role : uint8_t { Plain, Parameter, Buffer, Module };

  struct Attribute {
    std::string name;
    Type type;
    Role role = Role::Plain;
    Datum value;
  };

  explicit Object(std::string class_name) : type_(Type::object(std::move(class_name))) {}

  const Type& type() const { return type_; }

  // Any thread may read and set attributes. `get` and `set` raise for a name that it lacks.
  std::vector<Attribute> attributes() const;
  std::optional<Attribute> find(std::string_view name) const;
  Datum get(std::string_view name) const;
  void set(std::string_view name, Datum value);
  // Replaces one of the same name.
  void add(Attribute attribute);
  void remove(std::string_view name);

  // Raises if there is none.
  const std::shared_ptr<Routine>& method(std::string_view name) const;
  // Calls a method; `arguments` leave out the object.
  Datum call(std::string_view name, Data arguments);

  // New objects and graphs throughout, with what was shared still shared. The tensors are the
  // same ones unless `copies_tensors`.
  Ref<Object> copy(bool copies_tensors) const;

  std::map<std::string, std::shared_ptr<Routine>, std::less<>> methods;

 private:
  Type type_;
  mutable std::mutex mutex_;
  std::vector<Attribute> attributes_;
};

// Points the `callee` of each prim::CallMethod, in the methods of this module and of those inside
// it, at the method that its object now has. For after a submodule or a method was replaced.
void link_calls(Object& module);

}  // namespace rushlight::graph
