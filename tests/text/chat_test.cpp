#include "text/chat.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/errors.h"

namespace chmc {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(Chat, FindsTemplatesInTheConfig) {
  EXPECT_THAT(chat_templates({}), ElementsAre());
  EXPECT_THAT(chat_templates({{"tokenizer_config.json", R"({"chat_template": null})"}}), ElementsAre());
  EXPECT_THAT(chat_templates({{"tokenizer_config.json", R"({"chat_template": "A"})"}}),
              ElementsAre(Pair("default", "A")));
  EXPECT_THAT(chat_templates({{"tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "B"}]})"}}),
              ElementsAre(Pair("rag", "B")));
  EXPECT_THAT([] { chat_templates({{"tokenizer_config.json", R"({"chat_template": 3})"}}); },
              test::refuses("chat_template"));
}

TEST(Chat, TemplateFilesReplaceTheConfig) {
  SideFiles files = {{"tokenizer_config.json", R"({"chat_template": "A"})"},
                     {"additional_chat_templates/tool_use.jinja", "B"},
                     {"additional_chat_templates/notes.txt", "C"}};
  EXPECT_THAT(chat_templates(files), ElementsAre(Pair("tool_use", "B")));
  files["chat_template.jinja"] = "D";
  EXPECT_THAT(chat_templates(files), ElementsAre(Pair("default", "D"), Pair("tool_use", "B")));
}

TEST(Chat, TakesTheProcessorsTemplateLast) {
  SideFiles files = {{"tokenizer_config.json", "{}"}, {"chat_template.json", R"({"chat_template": "B"})"}};
  EXPECT_THAT(chat_templates(files), ElementsAre(Pair("default", "B")));
  files["tokenizer_config.json"] = R"({"chat_template": "A"})";
  EXPECT_THAT(chat_templates(files), ElementsAre(Pair("default", "A")));
}

TEST(Chat, ReadsTemplateFilesAsText) {
  const auto read = [](const std::string& bytes) { return chat_templates({{"chat_template.jinja", bytes}}); };
  EXPECT_THAT(read("\uFEFFa\r\nb\rc\n"), ElementsAre(Pair("default", "a\nb\nc\n")));
  EXPECT_THAT([&] { read("\xFF\xFE{"); }, test::refuses("chat_template.jinja is UTF-16"));
  EXPECT_THAT([&] { read({'a', '\0', 'b'}); }, test::refuses("zero byte"));
}

TEST(Chat, LaysOutKnownFamilies) {
  const SideFiles chatml = {{"chat_template.jinja", "{{ '<|im_start|>' + role }}"}};
  EXPECT_EQ(apply_chat_template(chatml.begin()->second, {{"user", "Hi"}, {"assistant", "Yes?"}}),
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nYes?<|im_end|>\n");
  EXPECT_EQ(chat_opening(chatml), "<|im_start|>user\n");
  EXPECT_EQ(chat_opening({{"chat_template.jinja", "{{ bos_token }}<start_of_turn>"}}), "<start_of_turn>user\n");
  EXPECT_EQ(chat_opening({{"chat_template.jinja", "{{ bos_token }}<|start_header_id|>{{ role }}<|end_header_id|>"}}),
            "<|start_header_id|>user<|end_header_id|>\n\n");
}

TEST(Chat, GivesNothingWithoutAKnownTemplate) {
  EXPECT_EQ(chat_opening({}), std::nullopt);
  EXPECT_EQ(chat_opening({{"chat_template.jinja", "{{ messages }}"}}), std::nullopt);
}

}  // namespace
}  // namespace chmc
