// Turns the text of one instruction into what it does to a wave.
#pragma once
#include "arithmetic.h"

bool starts(const string &text, const char *prefix) {
    return text.rfind(prefix, 0) == 0;
}

bool has(const string &text, const char *part) {
    return text.find(part) != string::npos;
}

Operand parse(string text, const string &type) {
    Operand operand;
    bool doubles = type == "f64", halves = type == "f16";
    u64 sign = 1ull << (doubles ? 63 : halves ? 15 : 31);
    if (starts(text, "sext(")) {
        operand.extend = true;
        text = text.substr(5, text.size() - 6);
    }
    if (starts(text, "lit(")) text = text.substr(4, text.size() - 5);
    if (text[0] == '-' && !isdigit(text[1])) {
        operand.flip = sign;
        text.erase(0, 1);
    }
    if (text[0] == '|') {
        operand.clear = sign;
        text = text.substr(1, text.size() - 2);
    }
    for (auto [name, index] : {std::pair{"vcc", VCC}, {"exec", EXEC}, {"m0", M0}, {"flat_scratch", 102}})
        if (starts(text, name)) {
            operand.kind = Operand::SCALAR;
            operand.index = index + has(text, "_hi");
            operand.words = index == M0 || has(text, "_hi") || has(text, "_lo") ? 1 : 2;
            return operand;
        }
    int last;
    if (text == "off") {
        operand.kind = Operand::OFF;
    } else if (text[0] == 's' || text[0] == 'v') {
        operand.kind = text[0] == 's' ? Operand::SCALAR : Operand::VECTOR;
        if (sscanf(&text[1], "[%d:%d]", &operand.index, &last) == 2)
            operand.words = last - operand.index + 1;
        else if (sscanf(&text[1], "%d", &operand.index) != 1)
            DIE("unknown operand %s", text.c_str());
    } else if (has(text, ".")) {
        operand.value = doubles  ? bits_of(atof(text.c_str()))
                        : halves ? half_bits(atof(text.c_str()))
                                 : bits_of((float)atof(text.c_str()));
    } else if (isdigit(text[0]) || text[0] == '-') {
        operand.value = strtoull(text.c_str(), 0, 0);
        if (doubles && starts(text, "0x") && operand.value >> 32 == 0) operand.value <<= 32;
    } else {
        DIE("unknown operand %s", text.c_str());
    }
    return operand;
}

// `name` ends in a relation and a type, as in lt_u32.
std::function<bool(u64, u64)> comparison(const string &name) {
    size_t last = name.rfind('_'), first = name.rfind('_', last - 1);
    string relation = name.substr(first + 1, last - first - 1);
    char kind = name[last + 1];
    int unused = 64 - atoi(&name[last + 2]);
    // One bit each for less, equal, greater and unordered.
    std::map<string, int> truths{{"lt", 1},   {"eq", 2},   {"le", 3},   {"gt", 4},   {"lg", 5},
                                 {"ne", 5},   {"ge", 6},   {"o", 7},    {"u", 8},    {"nge", 9},
                                 {"nlg", 10}, {"ngt", 11}, {"nle", 12}, {"neq", 13}, {"nlt", 14}};
    int truth = truths[relation];
    if (!truth) DIE("unknown comparison %s", name.c_str());
    auto order = [](auto a, auto b) { return a < b ? 1 : a == b ? 2 : a > b ? 4 : 8; };
    return [=](u64 a, u64 b) {
        if (kind == 'f')
            return truth & (unused == 48 ? order(as_half(a), as_half(b))
                            : unused     ? order(as_float(a), as_float(b))
                                         : order(as_double(a), as_double(b)));
        a <<= unused;
        b <<= unused;
        return truth & (kind == 'i' ? order((i64)a, (i64)b) : order(a, b));
    };
}

Action scalar_action(const string &name, std::vector<Operand> operands, i64 offset) {
    if (name == "endpgm") return [=](Wave &wave) { wave.done = true; };
    if (name == "barrier") return [=](Wave &wave) { wave.parked = true; };
    if (name == "memtime")
        return [=](Wave &wave) {
            wave.put(operands[0], pause_kernel());
        }; // so a kernel that watches the clock overlaps others
    if (name == "branch" || starts(name, "cbranch_")) {
        bool on_zero = name.back() == '0' || (name.back() == 'z' && !has(name, "nz"));
        char subject = name == "branch" ? 0 : name[8];
        return [=](Wave &wave) {
            bool set = subject == 's'   ? wave.scc
                       : subject == 'e' ? wave.exec() != 0
                       : subject == 'v' ? wave.s[VCC] || wave.s[VCC + 1]
                                        : true;
            if (set != on_zero) wave.pc += 4 * (int16_t)operands[0].value;
        };
    }
    if (starts(name, "load_dword"))
        return [=](Wave &wave) {
            memcpy(&wave.s[operands[0].index],
                   translate(wave.gpu, (wave.get(operands[1]) + wave.get(operands[2]) + offset) & ~3ull,
                             4 * operands[0].words),
                   4 * operands[0].words);
        };
    if (starts(name, "cmp")) {
        if (starts(name, "cmpk") && has(name, "_i32")) operands[1].value = (int16_t)operands[1].value;
        return [=, holds = comparison(name)](Wave &wave) {
            wave.scc = holds(wave.get(operands[0]), wave.get(operands[1]));
        };
    }
    if (starts(name, "bitcmp"))
        return [=](Wave &wave) {
            wave.scc = (wave.get(operands[0]) >> (wave.get(operands[1]) & 63) & 1) == u64(name[6] - '0');
        };
    if (starts(name, "cselect"))
        return [=](Wave &wave) { wave.put(operands[0], wave.get(operands[wave.scc ? 1 : 2])); };
    if (name == "getpc_b64") return [=](Wave &wave) { wave.put(operands[0], wave.pc); };
    if (name == "setpc_b64") return [=](Wave &wave) { wave.pc = wave.get(operands[0]); };
    if (name == "swappc_b64")
        return [=](Wave &wave) {
            u64 target = wave.get(operands[1]);
            wave.put(operands[0], wave.pc);
            wave.pc = target;
        };
    if (starts(name, "bfe_"))
        return [=](Wave &wave) {
            u64 b = wave.get(operands[2]), unused = 64 - (b >> 16 & 63),
                top = wave.get(operands[1]) >> (b & 63) << unused;
            wave.put(operands[0], unused == 64 ? 0 : name[4] == 'u' ? top >> unused : (i64)top >> unused);
            wave.scc = wave.get(operands[0]);
        };
    if (name == "add_u32" || name == "addc_u32" || name == "sub_u32" || name == "subb_u32")
        return [=](Wave &wave) {
            u64 a = (u32)wave.get(operands[1]),
                b = (u32)wave.get(operands[2]) + u64(name[3] != '_' && wave.scc),
                value = name[0] == 'a' ? a + b : a - b;
            wave.put(operands[0], value);
            wave.scc = value >> 32;
        };
    if (has(name, "_saveexec_b64")) {
        Function function = functions().at(name.substr(0, name.find('_')) + "_b64");
        return [=](Wave &wave) {
            u64 before = wave.exec();
            wave.set_exec(function(wave.get(operands[1]), before, 0));
            wave.put(operands[0], before);
            wave.scc = wave.exec();
        };
    }
    auto found = functions().find(name);
    if (found == functions().end()) return nullptr;
    if (name == "addk_i32" || name == "mulk_i32") operands.insert(operands.begin(), operands[0]);
    operands.resize(3);
    bool keeps_scc = starts(name, "mov") || starts(name, "mul") || starts(name, "sext") ||
                     starts(name, "ff1") || starts(name, "flbit") || starts(name, "brev");
    return [=, function = found->second](Wave &wave) {
        wave.put(operands[0], function(wave.get(operands[1]), wave.get(operands[2]), 0));
        // This is wrong after a signed sum, min or max, where compilers do not read it.
        if (!keeps_scc) wave.scc = wave.get(operands[0]);
    };
}

Action vector_action(const string &name, std::vector<Operand> operands) {
    if (starts(name, "cmp")) {
        return [=, holds = comparison(name)](Wave &wave) {
            u64 mask = 0;
            for (u64 lane : Lanes{wave.exec()})
                mask |= (u64)holds(wave.get(operands[1], lane), wave.get(operands[2], lane)) << lane;
            wave.put(operands[0], mask);
            if (name[3] == 'x') wave.set_exec(mask);
        };
    }
    if (name == "cndmask_b32")
        return [=](Wave &wave) {
            for (u64 lane : Lanes{wave.exec()})
                wave.put(operands[0], wave.get(operands[1 + (wave.get(operands[3]) >> lane & 1)], lane),
                         lane);
        };
    if (name == "readfirstlane_b32")
        return [=](Wave &wave) {
            wave.put(operands[0], wave.get(operands[1], wave.exec() ? __builtin_ctzll(wave.exec()) : 0));
        };
    if (name == "readlane_b32")
        return [=](Wave &wave) { wave.put(operands[0], wave.get(operands[1], wave.get(operands[2]) & 63)); };
    if (name == "writelane_b32")
        return [=](Wave &wave) { wave.put(operands[0], wave.get(operands[1]), wave.get(operands[2]) & 63); };
    if (starts(name, "mbcnt_"))
        return [=](Wave &wave) {
            for (u64 lane : Lanes{wave.exec()})
                wave.put(operands[0],
                         __builtin_popcount(wave.get(operands[1], lane) &
                                            ((1ull << lane) - 1) >> (name[6] == 'h' ? 32 : 0)) +
                             wave.get(operands[2], lane),
                         lane);
        };
    if (has(name, "_co_u32")) {
        if (has(name, "rev")) std::swap(operands[2], operands[3]);
        operands.resize(5);
        return [=, adds = name[0] == 'a'](Wave &wave) {
            u64 in = wave.get(operands[4]), out = 0;
            for (u64 lane : Lanes{wave.exec()}) {
                u64 a = (u32)wave.get(operands[2], lane),
                    b = (u32)wave.get(operands[3], lane) + (in >> lane & 1), value = adds ? a + b : a - b;
                wave.put(operands[0], value, lane);
                out |= (value >> 32 & 1) << lane;
            }
            wave.put(operands[1], out);
        };
    }
    auto found = functions().find(name);
    if (found == functions().end()) return nullptr;
    if (name == "mad_u64_u32" || name == "mad_i64_i32" || starts(name, "div_scale"))
        operands.erase(operands.begin() + 1); // its carry is not kept
    if (starts(name, "fmac") || starts(name, "mac")) operands.push_back(operands[0]);
    operands.resize(4);
    return [=, function = found->second](Wave &wave) {
        for (u64 lane : Lanes{wave.exec()})
            wave.put(operands[0],
                     function(wave.get(operands[1], lane), wave.get(operands[2], lane),
                              wave.get(operands[3], lane)),
                     lane);
    };
}

// Loads, stores and atomic sums: global_*, flat_* and ds_*.
Action memory_action(const string &name, std::vector<Operand> operands, std::map<string, string> &options) {
    bool local = starts(name, "ds_"), loads = has(name, "load") || has(name, "read"),
         sums = name == "global_atomic_add";
    if (!(loads || sums || has(name, "store") || has(name, "write")) || has(name, "st64") ||
        (loads && has(name, "d16")))
        return nullptr;
    bool returns = loads || (sums && operands.size() == 4), pair = has(name, "read2") || has(name, "write2");
    Operand result = operands[0], address = operands[returns],
            base = starts(name, "global") ? operands.back() : Operand{};
    std::vector<Operand> data(operands.begin() + returns + 1, operands.end());
    if (loads) data = {result};
    u64 size = has(name, "byte") || (name.back() == '8' && !has(name, "128")) ? 1
               : has(name, "short") || has(name, "16")                        ? 2
                                                                              : 4 * data[0].words;
    if (pair && loads) {
        size /= 2;
        data.push_back(result);
        data[1].index += size / 4;
    }
    bool extends = has(name, "_sbyte") || has(name, "_sshort") || has(name, "_i8") || has(name, "_i16"),
         high = has(name, "d16_hi");
    auto number = [&](const char *key) { return strtoll(options[key].c_str(), 0, 0); };
    i64 offsets[] = {i64(number("offset") + number("offset0") * size), i64(number("offset1") * size)};
    return [=](Wave &wave) {
        for (u64 lane : Lanes{wave.exec()}) {
            u64 start = wave.get(address, lane) + wave.get(base);
            for (int part = 0; part <= pair; part++) {
                u8 *place = local ? wave.local((u32)(start + offsets[part]), size)
                                  : translate(wave.gpu, start + offsets[part], size);
                u32 words[4] = {}, first = data[part].index;
                if (sums) {
                    u32 before = __atomic_fetch_add((u32 *)place, wave.v[first][lane], __ATOMIC_SEQ_CST);
                    if (returns) wave.put(result, before, lane);
                } else if (loads) {
                    memcpy(words, place, size);
                    if (extends) words[0] = signed_field(words[0], 0, 8 * size);
                    for (u64 i = 0; 4 * i < size; i++)
                        wave.v[first + i][lane] = words[i];
                } else {
                    for (u64 i = 0; 4 * i < size; i++)
                        words[i] = wave.v[first + i][lane] >> 16 * high;
                    memcpy(place, words, size);
                }
            }
        }
    };
}

// A multiply-add of which `is_half` marks the 16-bit sources, as in [1,0,0].
Action mixed_action(const string &name, std::vector<Operand> operands, const string &is_half) {
    return [=](Wave &wave) {
        for (u64 lane : Lanes{wave.exec()}) {
            auto source = [&](u64 i) {
                return (is_half.size() && is_half[2 * i - 1] == '1' ? as_half
                                                                    : as_float)(wave.get(operands[i], lane));
            };
            float value = fmaf(source(1), source(2), source(3));
            wave.put(operands[0],
                     name == "v_fma_mix_f32" ? bits_of(value)
                                             : (wave.get(operands[0], lane) & 0xffff0000) | half_bits(value),
                     lane);
        }
    };
}

Action understand(string text) {
    string is_half;
    if (size_t start = text.find("op_sel_hi:"); has(text, "v_fma_mix") && start != string::npos) {
        is_half = text.substr(start + 10);
        text.erase(start);
    }
    std::replace(text.begin(), text.end(), ',', ' ');
    std::istringstream words(text);
    string name, word;
    words >> name;
    for (const char *idle : {"s_waitcnt", "s_nop", "s_sleep", "s_setprio", "s_setreg", "s_dcache", "s_icache",
                             "buffer_wb", "buffer_inv"})
        if (starts(name, idle)) return [](Wave &) {};
    if (name == "ds_gws_init") return [](Wave &) {}; // HIP prepares a grid's barrier, which is not modelled
    for (const char *suffix : {"_e32", "_e64", "_sdwa"})
        if (has(name, suffix)) name.erase(name.rfind(suffix));
    std::vector<Operand> operands;
    std::map<string, string> options;
    while (words >> word) {
        if (word == "glc" || word == "slc" || word == "sc0" || word == "sc1" || word == "nt" || word == "scc")
            continue;
        size_t colon = word.find(':');
        if (colon != string::npos && word.find('[') > colon)
            options[word.substr(0, colon)] = word.substr(colon + 1);
        else
            operands.push_back(parse(word, has(name, "_mix") ? "f32" : name.substr(name.size() - 3)));
    }
    for (auto &[key, value] : options) {
        bool selects = key == "dst_sel" || key == "src0_sel" || key == "src1_sel";
        if (selects && value != "DWORD") {
            Operand &target = operands[key[0] == 'd' ? 0 : 1 + has(name, "_co_") + key[3] - '0'];
            target.bits = value[0] == 'B' ? 8 : 16;
            target.shift = target.bits * (value.back() - '0');
        } else if (!selects && !starts(key, "offset") && value != "UNUSED_PAD" && name != "v_pk_mov_b32") {
            return nullptr;
        }
    }
    if (name == "v_pk_mov_b32") {
        string halves = options.count("op_sel") ? options["op_sel"] : "[0";
        bool first = halves[1] == '1', second = has(text, " 1]");
        operands.resize(3);
        return [=](Wave &wave) {
            for (u64 lane : Lanes{wave.exec()})
                wave.put(
                    operands[0],
                    (u32)(wave.get(operands[1], lane) >> 32 * first) |
                        (operands[2].kind ? wave.get(operands[2], lane) >> 32 * second : operands[2].value)
                            << 32,
                    lane);
        };
    }
    if (name == "v_fma_mix_f32" || name == "v_fma_mixlo_f16") return mixed_action(name, operands, is_half);
    if (starts(name, "s_"))
        return scalar_action(name.substr(2), operands, strtoll(options["offset"].c_str(), 0, 0));
    if (starts(name, "v_")) return vector_action(name.substr(2), operands);
    if (starts(name, "global_") || starts(name, "flat_") || starts(name, "ds_"))
        return memory_action(name, operands, options);
    return nullptr;
}
