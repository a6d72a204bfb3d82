#pragma once

#include <QObject>

#include "kernels/backend.h"

namespace kvscope::testing {

// What every back end must do, checked against plain loops in f64. It reaches the back end's memory only through
// upload and download. A subclass supplies the back end.
class BackendSuite : public QObject {
    Q_OBJECT

protected:
    virtual Backend& backend() = 0;

private Q_SLOTS:
    void allocatesZeroedAlignedMemory();
    void copiesWithinItsMemory();
    void timesEachSection();

    void embedsTokens();
    void normalizesRows();
    void rotatesHeads();
    void projects_data();
    void projects();
    void expandsPackedWeights();
    void roundsWeightsAndInputs();

    void normalizesGroups();
    void rotatesPartsOfHeads();
    void opensGates();
    void scalesAndCapsRows();
    void choosesExperts();
    void picksRowsAndAddsExperts();
    void followsTheDeltaRule();

    void storesTheReferenceBytes_data();
    void storesTheReferenceBytes();
    void gathersTheReferenceValues_data();
    void gathersTheReferenceValues();
    void followsAnyQuantizer();

    void turnsRows();
    void turnsBySylvestersMatrix();
    void regroupsRows();
    void findsPeaks();
    void averagesColumns();
    void measuresRefits();

    void attends_data();
    void attends();
    void attendsToEveryCode_data();
    void attendsToEveryCode();
    void hidesNonFiniteTokensFromOtherRows_data();
    void hidesNonFiniteTokensFromOtherRows();
    void attendsWithLargeScores();
    void attendsThroughAnyQuantizer();
    void blendsParts();
    void addsSinks();

    void scoresLogits_data();
    void scoresLogits();
    void scoresNonFiniteLogitsAsNan();
    void talliesValues();
    void talliesCodes_data();
    void talliesCodes();
    void sumsErrors();
};

}  // namespace kvscope::testing
