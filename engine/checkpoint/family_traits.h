#pragma once

#include "engine/checkpoint/config_fields.h"
#include "engine/checkpoint/model_description.h"

// What sets each family apart from Llama. They serve as Family::readTraits, and throw InputError.
namespace kvscope {

void readMixtral(const ConfigFields& config, ModelDescription& model);
void readGptOss(const ConfigFields& config, ModelDescription& model);

void readQwen3Moe(const ConfigFields& config, ModelDescription& model);
void readQwenHybrid(const ConfigFields& config, ModelDescription& model);
void readQwen3Next(const ConfigFields& config, ModelDescription& model);
void readQwen35Moe(const ConfigFields& config, ModelDescription& model);

void readSdar(const ConfigFields& config, ModelDescription& model);
void readSdarMoe(const ConfigFields& config, ModelDescription& model);
void readFastDllm(const ConfigFields& config, ModelDescription& model);

void readDeepseekV2(const ConfigFields& config, ModelDescription& model);
void readDeepseekV3(const ConfigFields& config, ModelDescription& model);

void readGemma3(const ConfigFields& config, ModelDescription& model);
void readGemma4(const ConfigFields& config, ModelDescription& model);

}  // namespace kvscope
