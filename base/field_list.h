// How the declarations of base/fields.h become a table. Include that header, not this one.
#pragma once

#include <fmt/ranges.h>

#include <type_traits>
#include <utility>

namespace mxref::inline base {

// How a member holds its items: one, perhaps one, or a list.
template <class T>
struct Holder {
  using Item = T;
  static std::span<const T> items(const T& value) { return {&value, 1}; }
};

template <class T>
struct Holder<std::optional<T>> {
  using Item = T;
  static std::span<const T> items(const std::optional<T>& value) {
    return value ? std::span(&*value, 1) : std::span<const T>();
  }
};

template <class T>
struct Holder<std::vector<T>> {
  using Item = T;
  static std::span<const T> items(const std::vector<T>& value) { return value; }
};

// One option's value as text, and back.
template <class T>
struct Spelling {
  using Item = typename Holder<T>::Item;
  static constexpr bool kIsText =
      std::is_same_v<Item, std::string> || std::is_same_v<Item, std::filesystem::path>;
  static constexpr bool kIsNumber = std::is_arithmetic_v<Item> && !std::is_same_v<Item, bool>;

  AboutOption<Item> about;

  Item parse_item(std::string_view key, std::string_view text) const {
    if (about.parse != nullptr) return about.parse(text);
    if constexpr (std::is_same_v<Item, bool>) {
      return parse_flag(text, key);
    } else if constexpr (std::is_floating_point_v<Item>) {
      return parse_number(text, key, about.least, about.most);
    } else if constexpr (kIsNumber) {
      return static_cast<Item>(parse_integer(text, key, about.least, about.most));
    } else if constexpr (kIsText) {
      if (text.empty()) fail("{} is empty", key);
      return Item(text);
    } else if constexpr (std::is_enum_v<Item>) {
      return base::parse<Item>(text);
    } else {
      return parse_text<Item>(text);
    }
  }

  std::string print_item(const Item& item) const {
    if (about.print != nullptr) return about.print(item);
    if constexpr (std::is_arithmetic_v<Item>) {
      return fmt::to_string(item);
    } else if constexpr (kIsText) {
      return std::string(item);
    } else if constexpr (std::is_enum_v<Item>) {
      return std::string(name(item));
    } else {
      return to_string(item);
    }
  }

  T parse(std::string_view key, std::string_view text) const {
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      return parse_integers(text, key, about.least, about.most);
    } else if constexpr (std::is_same_v<T, std::vector<Item>>) {
      T list;
      if (std::is_enum_v<Item> && text.empty()) return list;
      for (const std::string_view piece : split(text, about.separator))
        list.push_back(parse_item(key, piece));
      return list;
    } else {
      return parse_item(key, text);
    }
  }

  std::string print(const T& value) const {
    std::vector<std::string> pieces;
    for (const Item& item : Holder<T>::items(value)) pieces.push_back(print_item(item));
    return fmt::to_string(fmt::join(pieces, about.separator));
  }

  static std::optional<int64_t> integer([[maybe_unused]] const T& value) {
    if constexpr (kIsNumber && std::is_integral_v<Item> && !std::is_same_v<T, std::vector<Item>>)
      return value;
    return std::nullopt;
  }

  static bool is_set(const T& value) {
    if constexpr (std::is_same_v<T, Item> && kIsText) return !value.empty();
    return !Holder<T>::items(value).empty();
  }

  void check_range(const T& value, std::string_view key) const {
    if constexpr (kIsNumber) {
      for (const Item item : Holder<T>::items(value)) {
        const auto number = static_cast<decltype(about.least)>(item);
        const bool within_range = number >= about.least && number <= about.most;
        if (!within_range) fail("{} is {}, but must be from {} to {}", key, item, about.least, about.most);
      }
    }
  }

  // The help of an enum that ends in a colon gets the choices, and any help gets the default.
  std::string help(const T& initial) const {
    std::string text = about.help;
    if constexpr (std::is_enum_v<Item>) {
      if (text.ends_with(':')) text += " " + choices<Item>();
    }
    if (is_set(initial) && !is_flag(initial)) text += fmt::format(" (default {})", print(initial));
    return text;
  }

  static bool is_flag([[maybe_unused]] const T& initial) {
    if constexpr (std::is_same_v<T, bool>) return !initial;
    return false;
  }
};

// A struct numbers its own declarations by overload resolution. Declaration i adds count_fields(FieldRank<i +
// 1>), which gives i + 1. FieldRank<N> derives from all lower ranks, so a call with the highest picks the
// overload that was declared last, and that is the number of the next declaration.
template <int N>
struct FieldRank : FieldRank<N - 1> {};
template <>
struct FieldRank<0> {};
template <int N>
using FieldNumber = std::integral_constant<int, N>;
inline constexpr int kMostFields = 64;  // The bits of Stated's mask.

// Collects the declarations of `R`.
template <class R>
class FieldList {
 public:
  using Request = R;

  static std::vector<Field> make() {
    FieldList list;
    constexpr int kCount = decltype(R::count_fields(FieldRank<kMostFields>()))::value;
    [&]<int... kNumbers>(std::integer_sequence<int, kNumbers...>) {
      (R::list_field(FieldNumber<kNumbers>(), list), ...);
    }(std::make_integer_sequence<int, kCount>());
    return std::move(list.fields_);
  }

  template <class T>
  void add(T R::* member, std::string_view member_name, const AboutOption<typename Holder<T>::Item>& about) {
    const auto spelling = std::make_shared<const Spelling<T>>(Spelling<T>{about});
    const T initial = R().*member;
    fields_.push_back({
        .key = std::string(about.key.empty() ? member_name : about.key),
        .help = spelling->help(initial),
        .needs = std::string(about.needs),
        .letter = about.letter,
        .is_flag = Spelling<T>::is_flag(initial),
        .names_file = about.names_file,
        .parse = [=](void* request, std::string_view key,
                     std::string_view text) { in(request, member) = spelling->parse(key, text); },
        .print = [=](const void* request) { return spelling->print(in(request, member)); },
        .integer = [=](const void* request) { return Spelling<T>::integer(in(request, member)); },
        .is_set = [=](const void* request) { return Spelling<T>::is_set(in(request, member)); },
        .check_range = [=](const void* request,
                           std::string_view key) { spelling->check_range(in(request, member), key); },
        .copy = [=](const void* from, void* to) { in(to, member) = in(from, member); },
        .address = [=](const void* request) -> const void* { return &in(request, member); },
    });
  }

  template <class Part>
  void add_group(Part R::* member, const std::string& prefix, const std::string& heading) {
    for (const Field& inner : fields_of<Part>()) {
      add_inner(inner, prefix, heading, [=](const void* request) { return &in(request, member); });
    }
  }

  // The options of a Stated are set once they have been given.
  template <class Part>
  void add_group(Stated<Part> R::* member, const std::string& prefix, const std::string& heading) {
    uint64_t bit = 1;
    for (const Field& inner : fields_of<Part>()) {
      Field& field = add_inner(inner, prefix, heading,
                               [=](const void* request) { return &in(request, member).values_; });
      field.is_set = [=](const void* request) { return (in(request, member).given_ & bit) != 0; };
      field.parse = [=, parse = field.parse](void* request, std::string_view key, std::string_view text) {
        parse(request, key, text);
        in(request, member).given_ |= bit;
      };
      field.copy = [=, copy = field.copy](const void* from, void* to) {
        copy(from, to);
        in(to, member).given_ |= bit;
      };
      bit <<= 1;
    }
  }

 private:
  template <class T>
  static T& in(void* request, T R::* member) {
    return static_cast<R*>(request)->*member;
  }
  template <class T>
  static const T& in(const void* request, T R::* member) {
    return static_cast<const R*>(request)->*member;
  }

  // `inner` is a row of a static table, and `part` finds its request within an R.
  template <class FindPart>
  Field& add_inner(const Field& inner, const std::string& prefix, const std::string& heading, FindPart part) {
    const auto own = [=](void* request) {
      return const_cast<void*>(static_cast<const void*>(part(request)));
    };
    Field& field = fields_.emplace_back(inner);
    field.key = prefix + inner.key;
    if (!inner.needs.empty()) field.needs = prefix + inner.needs;
    if (inner.heading.empty()) field.heading = heading;
    field.parse = [&inner, own](void* request, std::string_view key, std::string_view text) {
      inner.parse(own(request), key, text);
    };
    field.print = [&inner, part](const void* request) { return inner.print(part(request)); };
    field.integer = [&inner, part](const void* request) { return inner.integer(part(request)); };
    field.is_set = [&inner, part](const void* request) { return inner.is_set(part(request)); };
    field.check_range = [&inner, part](const void* request, std::string_view key) {
      inner.check_range(part(request), key);
    };
    field.copy = [&inner, part, own](const void* from, void* to) { inner.copy(part(from), own(to)); };
    field.address = [&inner, part](const void* request) { return inner.address(part(request)); };
    return field;
  }

  std::vector<Field> fields_;
};

template <class Request>
const std::vector<Field>& fields_of() {
  static const std::vector<Field> fields = FieldList<Request>::make();
  return fields;
}

}  // namespace mxref::inline base

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.

// Opens a request's declarations.
#define MXREF_REQUEST                                                               \
  static ::mxref::FieldNumber<0> count_fields(::mxref::FieldRank<0>) { return {}; } \
  static_assert(true)

// Numbers a declaration, and has FieldList run `call` for it.
#define MXREF_LIST_FIELD(member, ...)                                                                      \
  static constexpr int member##_number =                                                                   \
      decltype(count_fields(::mxref::FieldRank<::mxref::kMostFields>()))::value;                           \
  static ::mxref::FieldNumber<member##_number + 1> count_fields(::mxref::FieldRank<member##_number + 1>) { \
    return {};                                                                                             \
  }                                                                                                        \
  template <class List>                                                                                    \
  static void list_field(::mxref::FieldNumber<member##_number>, List& list) {                              \
    list.__VA_ARGS__;                                                                                      \
  }

// The member `Type member = initial`. Its help follows, and then anything else of AboutOption.
#define MXREF_OPTION(Type, member, initial, ...)                                        \
  MXREF_LIST_FIELD(member, add(&List::Request::member, #member, {.help = __VA_ARGS__})) \
  Type member = initial

// A member that is another request, or a Stated one. Its options join this request's, with `prefix` before
// their keys, and under `heading` in the help.
#define MXREF_OPTIONS(Type, member, prefix, heading)                           \
  MXREF_LIST_FIELD(member, add_group(&List::Request::member, prefix, heading)) \
  Type member = {}

// NOLINTEND(bugprone-macro-parentheses)
